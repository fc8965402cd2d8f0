//! Serves the `/dev` routes of `entitled dev`, with which a backend's tests control the simulated store. `entitled
//! serve` has neither the simulated store nor these routes.
//!
//! Each route replies only once its effect shows in the API, so that the tests need not sleep. A route does not wait
//! like this if the request has `webhook: false`, or while the store is down or paused.

use super::input::Body;
use super::{JsonReply, Problem, access, at};
use crate::http::State;
use crate::model::{Code, EventFilter, EventStatus, License, LicenseFilter, Power::Administer, StoreLicenseId};
use crate::operations::licenses::HowToCheck;
use crate::operations::{self, Operations, Refusal, invalid};
use crate::sandbox::shop::{PATIENCE, Shop};
use crate::sandbox::simulator::{Updated, has_valid_status, webhook};
use actix_web::{HttpResponse, middleware, web};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;

const STORE: &str = "shop";

/// A change to a license in the simulated store. A field that is left out keeps its value.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Record {
    status: Option<String>,
    expires_at: Option<String>,
    entitlements: Option<Value>,
    license_id: Option<u32>,
    subscription_id: Option<u32>,
    #[serde(rename(serialize = "product_id"))]
    product: Option<Value>,
    message: Option<String>,
    activated: Option<bool>,
    #[serde(skip_serializing)]
    webhook: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Outage {
    down: bool,
}

/// The daemon and its simulated store, as one request sees them.
struct Dev {
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
}

pub fn routes(app: &mut web::ServiceConfig, shop: Arc<Shop>) {
    app.service(
        web::scope("/dev")
            .app_data(web::Data::from(shop))
            .wrap(middleware::from_fn(access::require_token))
            .service(at("/licenses/{key}", [(Administer, web::put().to(set_license))]))
            .service(at("/outage", [(Administer, web::put().to(set_outage))]))
            .service(at("/reset", [(Administer, web::post().to(reset))])),
    );
}

async fn set_license(
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
    key: web::Path<String>,
    Body(given): Body<Record>,
) -> JsonReply<Value> {
    let dev = Dev { state, operations, shop };
    // Put all earlier changes into the feed before making this change. Changes that enter the feed together are
    // recorded in an account's history as one step. If an account gained access and was revoked within one step, its
    // history would not show that it ever had access.
    dev.catch_up().await?;
    let updated = dev.shop.ledger.update(&key, &json!(given));
    let Updated { record, replaced_key } =
        updated.ok_or_else(|| invalid("status", "is missing; a new key needs one, such as active"))?;
    let changed_at = Timestamp::now();
    if given.webhook == Some(false) {
        return Ok(web::Json(record));
    }
    // No webhook is sent when a key replaces another key, because WooNooW has no event for that.
    if replaced_key.is_none() {
        let data = json!({"license_id": record["license_id"], "subscription_id": record["subscription_id"]});
        let event = webhook(event_type(&record), data);
        let delivered = dev.shop.deliver(&event, &dev.shop.secret).await.and_then(|reply| reply.error_for_status());
        delivered.map_err(|error| Problem::new(Code::Unavailable, format!("its webhook was not taken: {error}")))?;
    }
    // Let the check that the webhook causes finish before `check_unless_answered` forces any check below. The feed then
    // attributes the change to the webhook, as it would with a real store, and not to the forced check.
    dev.catch_up().await?;

    let mut licenses = dev.licenses_with_key(&key).await?;
    if let Some(replaced_key) = &replaced_key {
        licenses.extend(dev.licenses_with_key(replaced_key).await?);
    }
    // Also look licenses up by `license_id`. If `key` has been registered as the replacement for a license's old key, a
    // lookup by `key` does not find that license until the replacement has taken effect.
    if let Some(license_id) = record["license_id"].as_i64().map(StoreLicenseId) {
        licenses.extend(dev.licenses(Some(license_id)).await?);
    }
    dev.check_unless_answered(licenses, changed_at).await?;
    Ok(web::Json(record))
}

fn event_type(record: &Value) -> &'static str {
    if record["activated"] == false || record["status"] == "revoked" {
        "license.revoked"
    } else if has_valid_status(record) {
        "license.renewed"
    } else if record["subscription_id"].is_null() {
        "license.revoked"
    } else {
        "subscription.status_changed"
    }
}

async fn set_outage(
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
    Body(given): Body<Outage>,
) -> Result<HttpResponse, Problem> {
    let dev = Dev { state, operations, shop };
    // Finish the checks that a test has already requested, so that the new outage does not make them fail.
    dev.catch_up().await?;
    let is_back = dev.shop.is_down() && !given.down;
    dev.shop.set_down(given.down);
    if is_back {
        let back_at = Timestamp::now();
        dev.catch_up().await?;
        dev.check_unless_answered(dev.licenses(None).await?, back_at).await?;
    }
    Ok(HttpResponse::NoContent().finish())
}

async fn reset(
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
) -> Result<HttpResponse, Problem> {
    let dev = Dev { state, operations, shop };
    // End the outage, and let the waiting checks finish, before the simulated store's licenses are cleared. A check
    // that ran during the outage, or against the emptied store, could mark the store as down, and the next test would
    // begin in that state.
    dev.shop.set_down(false);
    dev.catch_up().await?;
    dev.operations.start_afresh(STORE).await?;
    dev.shop.ledger.clear();
    dev.state.wake(Some(STORE));
    Ok(HttpResponse::NoContent().finish())
}

impl Dev {
    /// Waits until each event that is now in the inbox has been attempted at least once, and then puts the resulting
    /// changes into the feed. While the store is down or paused, the function does not wait for the events.
    async fn catch_up(&self) -> Result<(), Problem> {
        let (until, mut wait_limit) = (Timestamp::now(), self.state.wait_limit(PATIENCE));
        let (_, caught_up) = wait_limit.poll_until(|| self.has_untried_events(until), |untried| !untried).await?;
        if !caught_up {
            let problem = format!("checks are still waiting after {PATIENCE:?}; `entitled status` says why");
            return Err(Problem::new(Code::Unavailable, problem));
        }
        self.operations.publish().await;
        self.state.wake(None);
        Ok(())
    }

    async fn has_untried_events(&self, until: Timestamp) -> operations::Result<bool> {
        if !self.can_check().await? {
            return Ok(false);
        }
        // The simulated store is known to be up, so close its breaker now. If the breaker were still open from an
        // outage, events would wait until the next probe had succeeded.
        self.operations.close_breaker(STORE).await?;
        self.state.wake(Some(STORE));
        // Read the pending events before the processing events. In the opposite order, an event that went from pending
        // to processing between the two reads would appear in neither.
        for status in [EventStatus::Pending, EventStatus::Processing] {
            let mut filter = EventFilter { status: Some(status), until: Some(until.to_string()), ..Default::default() };
            loop {
                let page = self.operations.list_events(&filter).await?;
                if page.data.iter().any(|event| event.attempts == 0 || status == EventStatus::Processing) {
                    return Ok(true);
                } else if page.next.is_none() {
                    break;
                }
                filter.after = page.data.last().map(|event| event.id);
            }
        }
        Ok(false)
    }

    /// Returns true if the simulated store is up and no store is paused. If the result is false, checks cannot get a
    /// verdict, so callers do not wait for them.
    async fn can_check(&self) -> operations::Result<bool> {
        let stores = self.operations.db.store_statuses(&self.operations.config).await?;
        Ok(!self.shop.is_down() && stores.iter().all(|store| store.paused_at.is_none()))
    }

    /// Checks each license that has had no verdict since `since`, and waits for the checks. The webhook alone is not
    /// always enough, for two reasons. First, a webhook is matched to a license only if entitled already knows the
    /// license's ids. Second, a bare denial may not be believed until a probe has run. The checks made here use
    /// `force`, which skips that probe.
    ///
    /// `since` comes from this process's clock, and is compared with times from Postgres's clock. That is safe, because
    /// the embedded Postgres runs on the same machine.
    async fn check_unless_answered(&self, mut licenses: Vec<License>, since: Timestamp) -> Result<(), Problem> {
        licenses.retain(|license| !license.is_answered(Some(since)));
        licenses.sort_by_key(|license| license.id);
        licenses.dedup_by_key(|license| license.id);
        if !licenses.is_empty() && self.can_check().await? {
            for license in licenses {
                self.operations.check(license.id, HowToCheck { force: true, activate: false }).await?;
            }
        }
        self.catch_up().await
    }

    async fn licenses_with_key(&self, key: &str) -> operations::Result<Vec<License>> {
        match self.operations.licenses_with_key(Some(STORE), key).await {
            // The simulated store accepts keys that entitled refuses as malformed. No license can have such a key, so
            // the result is an empty list and not an error.
            Err(Refusal::Field { .. }) => Ok(Vec::new()),
            found => found,
        }
    }

    /// Returns the licenses that have this `license_id`, or all of the store's licenses if `license_id` is `None`.
    async fn licenses(&self, license_id: Option<StoreLicenseId>) -> operations::Result<Vec<License>> {
        let mut filter = LicenseFilter { store: Some(STORE.to_owned()), license_id, ..Default::default() };
        let mut licenses = Vec::new();
        loop {
            let page = self.operations.list_licenses(&filter).await?.licenses;
            filter.after = page.data.last().map(|license| license.id);
            licenses.extend(page.data);
            if page.next.is_none() {
                return Ok(licenses);
            }
        }
    }
}
