//! The routes by which a backend's tests script the simulated store. `serve` has no such store, and none of them.

use super::input::Body;
use super::{JsonReply, Problem, access, at};
use crate::http::State;
use crate::model::{Code, Power::Administer};
use crate::operations::Operations;
use crate::shop::Shop;
use crate::simulator::webhook;
use actix_web::{HttpResponse, middleware, web};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::sync::Arc;

const STORE: &str = "shop";

/// A field that is left out keeps its value.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Record {
    status: String,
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

async fn set_license(shop: web::Data<Shop>, key: web::Path<String>, Body(given): Body<Record>) -> JsonReply<Value> {
    let (record, regenerated) = shop.ledger.update(&key, json!(given));
    let event = match given.status.as_str() {
        "active" => "license.renewed",
        status if status != "revoked" && !record["subscription_id"].is_null() => "subscription.status_changed",
        _ => "license.revoked",
    };
    // WooNooW has no event for a new key.
    if given.webhook.unwrap_or(true) && !regenerated {
        let data = json!({"license_id": record["license_id"], "subscription_id": record["subscription_id"]});
        let delivered =
            shop.deliver(&webhook(event, data), &shop.secret).await.and_then(|reply| reply.error_for_status());
        delivered.map_err(|error| Problem::new(Code::Unavailable, format!("its webhook was not taken: {error}")))?;
    }
    Ok(web::Json(record))
}

async fn set_outage(
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
    Body(given): Body<Outage>,
) -> Result<HttpResponse, Problem> {
    shop.set_down(given.down);
    if !given.down {
        operations.close_breaker(STORE).await?;
        state.wake(Some(STORE));
    }
    Ok(HttpResponse::NoContent().finish())
}

async fn reset(
    state: web::Data<State>,
    operations: Operations,
    shop: web::Data<Shop>,
) -> Result<HttpResponse, Problem> {
    shop.set_down(false);
    shop.ledger.clear();
    operations.start_afresh(STORE).await?;
    state.wake(Some(STORE));
    Ok(HttpResponse::NoContent().finish())
}
