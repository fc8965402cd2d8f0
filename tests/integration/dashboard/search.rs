//! A search finds what the text names, and nothing else.

use super::with_customers;
use crate::support::visitor::{Visitor, between};
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key};
use serde_json::json;

const NOTHING: &str = "/search?outcome=nothing";

fn leads_to(visitor: &mut Visitor, text: &str) -> String {
    visitor.post("/search", &[("text", text)]).location
}

#[test]
fn a_key_that_is_found_is_the_whole_answer_and_no_part_of_one_is_in_an_address() {
    let world = World::new();
    let keys = ["4821-1377-2950-3604", "ABCD-1377-EFGH", "STRANGERS-KEY-1", "STRANGERS-KEY-2"];
    keys.into_iter().for_each(|key| world.store.set(key, "active"));
    let rows = keys.into_iter().zip([1, 2, 1377, 4821]).map(|(key, id)| format!("{key},{id},c{id}@example.com\n"));
    world.try_cli("license import -", format!("key,license_id,account\n{}", String::from_iter(rows))).succeeded();
    let instance = world.serve_verified();
    for word in ["subscription", "c1377@example.com"] {
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": word}));
    }
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    for (text, page) in [
        ("my key is 4821 1377 2950 3604", "/licenses/1"),
        ("ABCD-\n1377\n-EFGH", "/licenses/2"),
        ("From c4821@example.com about #1377: abcd\u{2011}1377\u{2013}efgh.", "/licenses/2"),
        ("ABCD-1377-EFGH-2", "/search?key_of=2"),
        ("4821-1377-2950-3604 or ABCD-1377-EFGH", "/search?key_of=1&key_of=2"),
        ("my key is 4821 1377 0000 0000", NOTHING),
        ("#4821 1377 0000 0000", NOTHING),
        ("ZZZZ-\n1377\n-EFGH", NOTHING),
        ("My subscription has ended. c1377@example.com", "/account?name=c1377%40example.com"),
        ("c1377@example.com", "/account?name=c1377%40example.com"),
    ] {
        assert_eq!(leads_to(&mut admin, text), page, "{text}");
    }
    assert!(!instance.log().to_uppercase().contains("EFGH"));
}

#[test]
fn no_page_or_log_repeats_a_key() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let mut answers = Vec::new();
    for text in [key(2), key(99), format!("{} \0", key(99)), key(99).repeat(200), String::new()] {
        let answer = admin.post("/search", &[("text", &text)]);
        answers.extend([admin.get(&answer.location), answer]);
    }
    answers.extend(super::PAGES.map(|page| admin.get(page)));
    for misplaced in ["/licenses/", "/events/", "/events?license_id=", "/events?store=", "/account?name=", "/stores/"] {
        answers.push(admin.get(&format!("{misplaced}{}", key(1))));
    }
    for text in answers.into_iter().flat_map(|answer| [answer.head, answer.body]).chain([instance.log()]) {
        assert!(!text.contains("ABCDEF") && !text.contains(&hex::encode("ABCDEF")), "{text}");
    }
}

#[test]
fn part_of_a_name_leads_to_a_list_with_its_true_count_and_pages() {
    let world = World::new();
    let instance = with_customers(&world, 90);
    world.sql(
        "UPDATE entitled.licenses SET account = 'user' || least(id, 89) || CASE WHEN id <= 25 THEN '@northwind.example'
             ELSE '@contoso.example' END",
    );
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    let rows = |page: &str| page.matches("href=\"/account?name=").count();
    let few = reader.act("/search", &[("text", "@northwind.example")]);
    assert_eq!((few.contains(">25 accounts</h1>"), rows(&few)), (true, 25));

    let first = reader.act("/search", &[("text", "CONTOSO")]);
    let next = between(&first, r#"rel="next" href=""#, "\"").unwrap().replace("&#38;", "&");
    let last = reader.get(&format!("/search{next}")).body;
    assert!([&first, &last].iter().all(|page| page.contains(">64 accounts</h1>")));
    assert_eq!((rows(&first), rows(&last), last.contains(r#"rel="next""#)), (50, 14, false));
    assert_eq!(leads_to(&mut reader, "user_%contoso"), NOTHING);
}

#[test]
fn only_an_exact_match_opens_a_page() {
    let world = World::new();
    let instance = with_customers(&world, 4);
    world.sql(
        "UPDATE entitled.licenses
         SET account = (ARRAY['joanna@example.com', 'john.moore@example.com', 'Émile Ltd', 'thanks'])[id]",
    );
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    for (text, page) in [
        ("anna@example.com", "/search?name=anna%40example.com"),
        ("Jo <Joanna@example.com>", "/account?name=joanna%40example.com"),
        ("email=joanna@example.com's key does not work, thanks", "/account?name=joanna%40example.com"),
        ("Émile LTD", "/account?name=%C3%89mile+Ltd"),
        ("éMILE", "/search?name=%C3%A9MILE"),
        ("Please write to anna@example.com soon, and many thanks", NOTHING),
    ] {
        assert_eq!(leads_to(&mut reader, text), page, "{text}");
    }
    let john = reader.act("/search", &[("text", "John Moore")]);
    assert!(john.contains(">1 account</h1>") && john.contains("john.moore@example.com"));
}

#[test]
fn a_mail_leads_to_its_order_and_not_to_its_other_numbers() {
    let world = World::new();
    let instance = with_customers(&world, 0);
    world.import([3, 12, 2026, 555, 100, 4477, 9].map(|license| (license, 0)));
    instance.notify("license.renewed", json!({"license_id": 9, "order_id": 880123}));
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    let mail = "Sent 3 12 2026, from +1 555 100 4477.\nHello, I have paid for Order #880123 and am locked out.";
    assert_eq!(leads_to(&mut reader, mail), "/search?order=880123");
    let page = reader.act("/search", &[("text", mail)]);
    assert!(page.contains("Order #880123") && page.contains("License #9") && page.matches("License #").count() == 1);
    assert_eq!(
        ["2026", "#555", "1"].map(|text| leads_to(&mut reader, text)),
        ["/search?number=2026", "/search?number=555", NOTHING]
    );

    for long_mail in ["lorem ipsum ".repeat(1800), "a ".repeat(801)] {
        assert!(reader.act("/search", &[("text", &long_mail)]).contains("Paste only the part"));
    }
}

#[test]
fn a_search_after_the_session_has_ended_is_to_be_made_again() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let mut visitor = Visitor::signed_in(&instance, READ_TOKEN);
    visitor.clone().post("/sign-out", &[]);
    let sign_in = leads_to(&mut visitor, &key(1));
    visitor.get(&sign_in);
    assert!(visitor.act(&sign_in, &[("token", READ_TOKEN)]).contains(">Search again</h1>"));
}
