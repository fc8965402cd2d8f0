//! The demo's steps. Each step acts as the store or the backend would, and fails unless the daemon does what the step's
//! printed line describes.

use crate::sandbox::shop::{PATIENCE, Shop};
use crate::sandbox::simulator::webhook;
use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

const ACCOUNTS: [&str; 4] = ["acme", "globex", "initech", "hooli"];
const SPARE_KEY: &str = "DEMO-SPARE-KEY";

pub struct Script {
    pub shop: Arc<Shop>,
    pub token: String,
    pub api: String,
}

fn key(license: usize) -> String {
    format!("DEMO-KEY-{license:04}")
}

fn active_until(year: i16) -> Value {
    json!({"status": "active", "expires_at": format!("{year}-01-31T00:00:00Z"), "entitlements": {"seats": 5}})
}

impl Script {
    pub async fn play(&self) -> Result<()> {
        let year = jiff::ZonedDateTime::now().year() + 1;
        self.shop.ledger.set(SPARE_KEY, active_until(year));
        for (license, account) in (1..).zip(ACCOUNTS) {
            self.shop.ledger.set(&key(license), active_until(year));
            let body = json!({"store": "shop", "license_key": key(license), "license_id": license, "subscription_id": 100 + license, "account": account});
            self.call(Method::POST, "licenses").json(&body).send().await?.error_for_status()?;
            self.until(account, "reason", "valid").await?;
        }
        say!("  registration  acme, globex, initech and hooli paste their keys; the store calls all four valid")?;

        self.shop.ledger.set(&key(1), active_until(year + 1));
        let renewal = webhook("license.renewed", json!({"license_id": 1, "subscription_id": 101, "order_id": 5001}));
        self.deliver(&renewal, &self.shop.secret, StatusCode::OK).await?;
        self.until("acme", "expires_at", &format!("{}-01-31T00:00:00Z", year + 1)).await?;
        say!("  renewal       acme renews: 200, the store is asked, and the expiry moves from {year} to {}", year + 1)?;

        ensure!(
            self.deliver(&renewal, &self.shop.secret, StatusCode::OK).await? == "duplicate\n",
            "the repeat was stored again"
        );
        say!("  duplicate     the same webhook comes again: 200, and nothing new is stored")?;

        self.deliver(&webhook("license.revoked", json!({"license_id": 1})), "a guess", StatusCode::UNAUTHORIZED)
            .await?;
        self.until("acme", "reason", "valid").await?;
        say!("  forgery       a revocation with a forged signature: 401, and acme keeps access")?;

        self.shop.ledger.set(&key(2), json!({"status": "cancelled"}));
        let cancellation =
            webhook("subscription.status_changed", json!({"subscription_id": 102, "new_status": "cancelled"}));
        self.deliver(&cancellation, &self.shop.secret, StatusCode::OK).await?;
        self.until("globex", "reason", "denied").await?;
        say!("  cancellation  globex cancels: the store confirms it, and access ends")?;

        self.shop.ledger.set(&key(4), json!({"status": "revoked"}));
        self.deliver(&webhook("license.revoked", json!({"license_id": 4})), &self.shop.secret, StatusCode::OK).await?;
        let id = &self.until("hooli", "reason", "denied").await?["id"];
        let grant = json!({"for": "7d", "note": "Revoked by mistake; billing is on it"});
        self.call(Method::PUT, &format!("licenses/{id}/override")).json(&grant).send().await?.error_for_status()?;
        self.until("hooli", "reason", "override").await?;
        say!("  override      the store revokes hooli by mistake, and support lets them in for 7 days")?;

        self.shop.set_down(true);
        let renewal = webhook("license.renewed", json!({"license_id": 3, "subscription_id": 103, "order_id": 5002}));
        self.deliver(&renewal, &self.shop.secret, StatusCode::OK).await?;
        ensure!(self.until("initech", "reason", "grace").await?["entitled"] == true, "the outage locked initech out");
        self.first_of("events?status=failed&source=webhook", "event_type", "license.renewed").await?;
        say!("  outage        the store answers 502 until a renewal fails; initech keeps access under grace")?;

        self.shop.set_down(false);
        self.until("initech", "reason", "valid").await?;
        Ok(say!("  recovery      the store is back, and initech is checked again unaided")?)
    }

    pub fn suggest(&self, entitled: &str) -> Result<()> {
        let (api, authorization) = (&self.api, format!("-H 'Authorization: Bearer {}'", self.token));
        say!("\nIt is still running. Open the dashboard, and sign in with the token:\n")?;
        say!("  {api}/\n  {}", self.token)?;
        say!("\nOr, in another terminal, try:\n")?;
        for command in ["status", "license list", "license show 3", "event list", "store probe shop"] {
            say!("  {entitled} {command}")?;
        }
        say!("  curl {authorization} '{api}/v1/changes'")?;
        say!(
            "  curl {authorization} '{api}/v1/licenses?wait=5s' -d '{}'",
            json!({"store": "shop", "license_key": SPARE_KEY})
        )?;
        Ok(say!("\nCtrl-C stops it and deletes its data.")?)
    }

    async fn deliver(&self, event: &Value, secret: &str, expected: StatusCode) -> Result<String> {
        let response = self.shop.deliver(event, secret).await?;
        ensure!(response.status() == expected, "a webhook got {}, not {expected}", response.status());
        Ok(response.text().await?)
    }

    fn call(&self, method: Method, route: &str) -> RequestBuilder {
        self.shop.http.request(method, format!("{}/v1/{route}", self.api)).bearer_auth(&self.token)
    }

    /// Polls the account's license, as a backend would, until `field` has `value`. Returns the license.
    async fn until(&self, account: &str, field: &str, value: &str) -> Result<Value> {
        self.first_of(&format!("licenses?account={account}"), field, value).await
    }

    /// Polls the API route `listing` until the first entry of the list has `value` in its field `field`. Returns that
    /// entry.
    async fn first_of(&self, listing: &str, field: &str, value: &str) -> Result<Value> {
        let poll = async {
            loop {
                let page: Value = self.call(Method::GET, listing).send().await?.json().await?;
                if page["data"][0][field] == value {
                    return Ok(page["data"][0].clone());
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, poll)
            .await
            .with_context(|| format!("{field} never became {value} in {listing}"))?
    }
}
