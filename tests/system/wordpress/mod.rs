//! A real WordPress, whose own functions sign and send the webhooks and serve validate.

mod site;

use crate::support::instance::Instance;
use crate::support::manual::{Shell, examples};
use crate::support::world::{SECRET, World, key};
use serde_json::json;
use site::{PLUGIN, Site};

const CUTOVER: &str = include_str!("../../../docs/cutover.md");
const ROUTE: &str = "/woonoow/v1/licenses/validate";

struct Shop {
    instance: Instance,
    world: World,
    site: Site,
}

impl Shop {
    /// Licenses 1 and 2 are in subscription 100, and 3 and 4 in one each. All are verified.
    fn open(validate_path: &str) -> Self {
        let (site, world) = (Site::start(), World::new());
        let licenses = [(1, 100), (2, 100), (3, 103), (4, 104)];
        let rows = licenses.map(|(id, subscription)| format!("({id}, {subscription}, '{}')", key(id)));
        site.sql(&format!(
            "INSERT INTO wp_woonoow_licenses (id, subscription_id, license_key) VALUES {}",
            rows.join(",")
        ));
        world.write("shop.pem", &site.authority);
        world.configure(&format!(
            "stores.shop = {{ validate_url = '{}{validate_path}', timezone = '+07:00' }}",
            site.url
        ));
        world.import(licenses);
        let instance = world.serve_verified();
        site.php(&format!(
            "update_option('woonoow_license_webhook_url', 'http://{}/webhooks/shop');
             update_option('woonoow_license_webhook_secret', '{SECRET}');",
            instance.webhooks
        ));
        Self { instance, world, site }
    }

    /// Returns the status in the store's delivery log.
    fn fire(&self, action: &str, data: &str) -> String {
        let log = "get_option('woonoow_license_webhook_delivery_log')";
        self.site.php(&format!("do_action('woonoow/{action}', {data}); echo {log}[0]['status'];"))
    }

    fn view(&self) -> String {
        self.world.sql("SELECT string_agg(reason || ':' || store_status, ' ' ORDER BY id) FROM entitled.entitlements")
    }

    fn await_last_error(&self, cause: &str) {
        let failing = format!("SELECT last_error LIKE '{cause}%' FROM entitled.license_states WHERE id = 1");
        self.world.await_sql(&failing, "t");
    }
}

#[test]
fn each_of_the_three_events_changes_the_view() {
    let shop = Shop::open(&format!("/wp-json{ROUTE}"));
    let Shop { world, site, .. } = &shop;
    assert_eq!(shop.view(), "valid:active valid:active valid:active valid:active");
    let expiry = "SELECT expires_at AT TIME ZONE 'UTC', entitlements FROM entitled.entitlements WHERE id = 3";
    assert_eq!(world.sql(expiry), "|{}", "a zero date is never, and PHP's empty list an empty map");

    site.sql("UPDATE wp_woonoow_licenses SET expires_at = '2099-01-31 07:00:00' WHERE id = 3");
    assert_eq!(shop.fire("license/renewed", "['license_id' => 3, 'subscription_id' => 103, 'order_id' => 7]"), "200");
    world.await_sql(expiry, "2099-01-31 00:00:00|{}");

    site.sql("UPDATE wp_woonoow_licenses SET status = 'revoked' WHERE id = 4");
    // The database gives WordPress its ids as strings.
    assert_eq!(shop.fire("license/revoked", "['license_id' => '4']"), "200");
    world.await_state(4, "f|denied");

    site.sql("UPDATE wp_woonoow_licenses SET status = 'cancelled' WHERE subscription_id = 100");
    let data = r#"['subscription_id' => 100, 'new_status' => 'cancelled', 'reason' => "zu teuer / 高い \0"]"#;
    assert_eq!(shop.fire("subscription/status_changed", data), "200");
    world.await_quiet();
    assert_eq!(shop.view(), "denied:cancelled denied:cancelled valid:active denied:revoked");
}

#[test]
fn a_deactivated_plugin_or_a_missing_table_locks_nobody_out() {
    let shop = Shop::open(&format!("/?rest_route={ROUTE}"));
    let Shop { world, site, instance } = &shop;

    site.php(&format!("deactivate_plugins('{PLUGIN}');"));
    world.cli("license check 1");
    shop.await_last_error("plugin inactive");
    assert_eq!(world.state(1), "t|grace");
    site.php(&format!("activate_plugin('{PLUGIN}');"));
    world.await_state(1, "t|valid");

    site.sql("RENAME TABLE wp_woonoow_licenses TO mislaid");
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "200");
    shop.await_last_error("denial unconfirmed");
    assert_eq!(world.sql("SELECT bool_and(entitled) FROM entitled.entitlements"), "t");
    assert!(!(world.cli("license show 1") + &instance.log()).contains(&key(1)), "the store's echo of the key is shown");

    // In this order, or a retry could find the license again, and the store would be distrusted.
    site.sql("DELETE FROM mislaid WHERE id = 1");
    site.sql("RENAME TABLE mislaid TO wp_woonoow_licenses");
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "200");
    world.await_state(1, "f|denied");
}

#[test]
fn a_pasted_key_is_activated_once_and_the_manuals_export_fills_in_its_ids() {
    let Shop { world, site, instance } = &Shop::open(&format!("/?rest_route={ROUTE}"));
    site.sql("INSERT INTO wp_woonoow_licenses (id, subscription_id, license_key, domain) VALUES (5, 105, 'KEY-UNUSED', ''), (6, 0, 'KEY-USED', 'other.example')");
    let paste = |key: &str| {
        let reply =
            instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key, "activate": true})).1;
        json!([reply["entitled"], reply["activation"]["outcome"], reply["activation"]["code"]])
    };
    assert_eq!(paste("KEY-UNUSED"), json!([true, "activated", null]));
    assert_eq!(paste("KEY-UNUSED"), json!([true, "not_needed", null]));
    assert_eq!(paste("KEY-USED"), json!([false, "refused", "activation_limit_reached"]));

    let export = site.query(examples(CUTOVER, "Keep ids in step", "sql")[0]);
    world.try_cli("license import --update-only --skip-conflicts -", export).succeeded();
    assert_eq!(
        world.sql("SELECT license_id, subscription_id FROM entitled.entitlements WHERE id > 4 ORDER BY id"),
        "5|105\n6|"
    );
}

#[test]
fn the_cutover_page_takes_nothing_from_a_customer_who_has_paid() {
    let Shop { world, site, .. } = &Shop::open(&format!("/?rest_route={ROUTE}"));
    site.sql(
        "INSERT INTO wp_woonoow_licenses (id, subscription_id, license_key, domain, status, entitlements)
         SELECT seq, seq, CONCAT('WNW-', seq, '-KEY'), IF(seq > 2600, '', 'app.example.com'),
             IF(seq <= 1050, 'expired', 'active'), JSON_OBJECT('sso', true)
         FROM seq_1001_to_3000",
    );
    let export = site.query(examples(CUTOVER, "Keep ids in step", "sql")[0]);
    let rows = export.lines().skip(5).map(|row| {
        format!("{},customer-{},\"{{\"\"sso\"\": true}}\"\n", row.replace('\t', ","), row.split('\t').next().unwrap())
    });
    world.write(
        "licenses.csv",
        format!("id,license_key,subscription_id,account,entitlements\n{}", String::from_iter(rows)),
    );

    let shell = Shell::new(world);
    let [_, import, review] = examples(CUTOVER, "Cut over", "sh")[..] else { panic!() };
    assert!(shell.run(import).starts_with("Imported: 2000 new"));
    let owed = "SELECT license FROM entitled.access WHERE verified_at IS NULL OR activation_wanted_at IS NOT NULL";
    crate::support::await_none(|| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        Vec::from_iter(world.sql(owed).lines().map(str::to_owned))
    });
    world.await_quiet();
    world.try_cli("status --nagios", "").failed(1, "Only an override keeps 50 customers in");
    let denied = shell.run(review);
    assert_eq!((denied.lines().count(), denied.matches("expired").count()), (50, 50));
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE detail = 'activated'"), "400");

    for step in examples(CUTOVER, "Deal with each denial", "sh") {
        assert_eq!(world.sql("SELECT count(*) FROM entitled.accounts WHERE entitled"), "2000");
        shell.run(step);
        world.await_quiet();
    }
    assert_eq!(world.sql("SELECT count(*) FROM entitled.accounts WHERE entitled"), "1950");
    let taken_away = "SELECT count(*) FROM entitled.change_log WHERE account IS NOT NULL
        AND NOT after @> '{\"entitled\": true, \"entitlements\": {\"sso\": true}}'";
    assert_eq!(world.sql(taken_away), "50", "only those who have not paid ever lacked access or a feature");
    world.cli("status --nagios");
}

#[test]
fn two_products_a_limit_on_calls_and_a_denial_that_is_only_a_code() {
    let shop = Shop::open(&format!("/wp-json{ROUTE}"));
    let Shop { world, site, instance } = &shop;
    site.sql("UPDATE wp_woonoow_licenses SET product_id = IF(id = 2, 99, 12), status = IF(id = 3, 'lapsed', 'active')");
    // The limit refuses every call at first, because a slow machine would stay under any real limit by itself.
    site.php("update_option('stand_in_calls_a_second', -1);");
    world.configure("checks.backoff_base = '3s'\nstores.shop = { products = [12], calls_per_second = 10, burst = 10 }");
    instance.reload();

    world.cli("license check --store shop --all");
    crate::support::eventually("the store is throttled", || world.cli("status").contains("asked for fewer calls"));
    site.php("update_option('stand_in_calls_a_second', 5);");
    crate::support::eventually_eq(
        || shop.view(),
        "valid:active denied:other_product denied:license_expired valid:active",
    );
    assert_eq!(instance.get("/v1/licenses/3")["store_message"], "Renew in your account.");
    assert!(instance.logged("is down").is_empty());
}

#[test]
fn the_manuals_filter_stands_in_for_the_options() {
    let shop = Shop::open(&format!("/wp-json{ROUTE}"));
    shop.site.php("update_option('woonoow_license_webhook_secret', 'another secret');");
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "401");

    let filter = examples(include_str!("../../../docs/wordpress.md"), "Point the store", "php")[0];
    let filter = filter.replace("https://hooks.example.com", &format!("http://{}", shop.instance.webhooks));
    shop.site.write("wordpress/wp-content/mu-plugins/entitled.php", &filter);
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "200");
}

#[test]
fn the_manuals_crontab_line_runs_what_is_due() {
    let site = Site::start();
    site.write(
        "wordpress/wp-content/mu-plugins/retry.php",
        "<?php add_action('retry', fn () => update_option('retried', 'yes'));",
    );
    // Its own jobs would look for updates.
    site.php("_set_cron_array([]); wp_schedule_single_event(time() - 1, 'retry');");
    let line = examples(include_str!("../../../docs/wordpress.md"), "Give the store a real cron", "text")[0];
    site.as_cron(&line.trim_start_matches("* ").replace("/var/www/shop", "wordpress"));
    assert_eq!(site.php("echo get_option('retried');"), "yes");
}

/// Debian has no wp-cli. `wp option update` stores its standard input as it comes, as this does.
#[test]
fn the_manuals_secret_line_leaves_no_line_end() {
    let shop = Shop::open(&format!("/wp-json{ROUTE}"));
    shop.site.write("shop.secret", &format!("{SECRET}\n"));
    let wp = r#"wp() { php -r 'require "wordpress/wp-load.php"; update_option($argv[1], $argv[2] ?? stream_get_contents(STDIN));' "${@:3}"; }"#;
    shop.site.as_cron(&format!("{wp}\nwp option update woonoow_license_webhook_secret < shop.secret"));
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "401");

    let lines = examples(include_str!("../../../docs/wordpress.md"), "Point the store", "sh")[0];
    shop.site.as_cron(&format!(
        "{wp}\n{}",
        lines.replace("https://hooks.example.com", &format!("http://{}", shop.instance.webhooks))
    ));
    assert_eq!(shop.fire("license/renewed", "['license_id' => 1]"), "200");
}
