//! The routes by which a backend's tests script the simulated store. `entitled serve` has neither that store nor these
//! routes. Each route returns only once its effect can be read, so that a backend's tests need no sleep.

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

/// A field that is left out keeps its value.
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
    // Changes that are published together are one step of the history, so a revocation would hide the gain before it.
    dev.catch_up().await?;
    let updated = dev.shop.ledger.update(&key, &json!(given));
    let Updated { record, replaced_key } =
        updated.ok_or_else(|| invalid("status", "is missing; a new key needs one, such as active"))?;
    let changed_at = Timestamp::now();
    if given.webhook == Some(false) {
        return Ok(web::Json(record));
    }
    // WooNooW has no event for a new key.
    if replaced_key.is_none() {
        let data = json!({"license_id": record["license_id"], "subscription_id": record["subscription_id"]});
        let event = webhook(event_type(&record), data);
        let delivered = dev.shop.deliver(&event, &dev.shop.secret).await.and_then(|reply| reply.error_for_status());
        delivered.map_err(|error| Problem::new(Code::Unavailable, format!("its webhook was not taken: {error}")))?;
    }
    // The webhook has the first try, so that the change has the cause that it would have with a real store.
    dev.catch_up().await?;

    let mut licenses = dev.licenses_with_key(&key).await?;
    if let Some(replaced_key) = &replaced_key {
        licenses.extend(dev.licenses_with_key(replaced_key).await?);
    }
    // A key that is waiting to replace another is found only by its `license_id`.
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
    // A check that still met the outage, or an empty ledger, could mark the store down for the next test.
    dev.shop.set_down(false);
    dev.catch_up().await?;
    dev.operations.start_afresh(STORE).await?;
    dev.shop.ledger.clear();
    dev.state.wake(Some(STORE));
    Ok(HttpResponse::NoContent().finish())
}

impl Dev {
    /// Waits until each event in the inbox has had a try, and then publishes the changes.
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
        // The store is known to be up, so no event need wait for a probe to find that out.
        self.operations.close_breaker(STORE).await?;
        self.state.wake(Some(STORE));
        // The statuses are read in the order in which an event passes through them, so none slips between the reads.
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

    /// No check is made while the store is down or paused, so there is nothing to wait for.
    async fn can_check(&self) -> operations::Result<bool> {
        let stores = self.operations.db.store_statuses(&self.operations.config).await?;
        Ok(!self.shop.is_down() && stores.iter().all(|store| store.paused_at.is_none()))
    }

    /// A webhook reaches only a license whose ids are known, and a bare denial may wait for a probe. So each license
    /// without a verdict since `since` gets a forced check. The embedded Postgres has this process's clock.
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
            // The store may have a key that entitled would refuse to register.
            Err(Refusal::Field { .. }) => Ok(Vec::new()),
            found => found,
        }
    }

    /// The licenses that have this `license_id`, or all licenses.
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
