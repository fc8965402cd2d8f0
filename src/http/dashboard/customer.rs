//! The page of an account or of one license: whether they have access, why, and what can be done about it.

use super::session::Session;
use super::widgets::{HasBadge, Moment};
use super::{Failure, PageReply, address, wording};
use crate::model::{Account, Delay, HistoryFilter, License, OurLicenseId, Period, Power, Selection};
use crate::operations::accounts::NO_SUCH_ACCOUNT;
use crate::operations::licenses::{LicenseStory, NO_SUCH_LICENSE};
use crate::operations::{Operations, Page, Result};
use actix_web::{FromRequest, HttpRequest, dev::Payload};
use askama::{Template, filters::HtmlSafe};
use sha2::{Digest, Sha256};
use std::future::{Ready, ready};

pub const LENGTHS: [(&str, &str); 4] = [("1h", "1 hour"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days")];

#[derive(Clone)]
pub enum Customer {
    License(OurLicenseId),
    /// In the query, where a browser leaves `..` alone.
    Account(String),
}

/// An override that was refused, to be shown again as it was typed.
#[derive(Default)]
pub struct Draft {
    pub note: String,
    pub length: Option<String>,
    pub problem: Option<String>,
}

#[derive(Template)]
#[template(path = "override.html")]
struct OverrideCard<'a> {
    session: &'a Session,
    customer: &'a Customer,
    licenses: &'a [License],
    draft: Draft,
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    session: &'a Session,
    card: OverrideCard<'a>,
    delays: Vec<Delay>,
    account: &'a Account,
    history: Page<Period>,
}

#[derive(Template)]
#[template(path = "license.html")]
struct LicensePage<'a> {
    session: &'a Session,
    card: OverrideCard<'a>,
    delays: Vec<Delay>,
    story: &'a LicenseStory,
    account_has_access: bool,
}

impl HtmlSafe for OverrideCard<'_> {}

impl Customer {
    /// Of its page, or of a form such as `/check`.
    pub fn address(&self, form: &str) -> String {
        match self {
            Self::License(id) => format!("/licenses/{id}{form}"),
            Self::Account(name) => address(&format!("/account{form}"), [("name", &**name)]),
        }
    }

    pub fn selection(&self) -> Selection<'_> {
        match self {
            Self::License(id) => Selection { id: Some(*id), ..Selection::default() },
            Self::Account(name) => Selection { account: Some(name), ..Selection::default() },
        }
    }

    pub async fn licenses(&self, operations: &Operations) -> Result<Vec<License>> {
        match self {
            Self::License(id) => Ok(vec![operations.license(*id).await?]),
            Self::Account(name) => Ok(operations.account(name, None).await?.licenses),
        }
    }
}

impl FromRequest for Customer {
    type Error = Failure;
    type Future = Ready<std::result::Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let mut query = url::form_urlencoded::parse(request.query_string().as_bytes());
        let customer = match request.match_info().get("id") {
            Some(id) => id.parse().map(Self::License).map_err(|_| NO_SUCH_LICENSE),
            None => query
                .find(|(name, _)| name == "name")
                .map(|(_, name)| Self::Account(name.trim().into()))
                .ok_or(NO_SUCH_ACCOUNT),
        };
        ready(customer.map_err(Failure::from))
    }
}

/// Stands for these licenses and their overrides, so that a form can say what its page showed.
pub fn fingerprint(licenses: &[License]) -> String {
    let overrides =
        Vec::from_iter(licenses.iter().map(|license| (license.id, &license.account, license.override_until)));
    hex::encode(Sha256::digest(format!("{overrides:?}")))
}

pub async fn show(operations: Operations, session: Session, customer: Customer) -> PageReply {
    page(&operations, &session, &customer, Draft::default()).await
}

pub async fn page(operations: &Operations, session: &Session, customer: &Customer, draft: Draft) -> PageReply {
    let delays = async |licenses: &[License]| -> Result<_> {
        Ok(operations.db.delays(licenses.iter().map(|license| license.id).collect(), Vec::new()).await?)
    };
    match customer {
        Customer::Account(name) => {
            let account = &operations.account(name, None).await?;
            account.licenses.first().ok_or(NO_SUCH_ACCOUNT)?;
            let card = OverrideCard { session, customer, licenses: &account.licenses, draft };
            let history = operations.history(name, &HistoryFilter::default()).await?;
            session.show(&AccountPage { session, delays: delays(card.licenses).await?, card, account, history })
        }
        Customer::License(id) => {
            let story = &operations.license_story(*id).await?;
            let account_has_access = match &story.license.account {
                Some(name) if !story.license.entitled => operations.account(name, None).await?.access.entitled,
                _ => false,
            };
            let card = OverrideCard { session, customer, licenses: std::slice::from_ref(&story.license), draft };
            session.show(&LicensePage {
                session,
                delays: delays(card.licenses).await?,
                card,
                story,
                account_has_access,
            })
        }
    }
}

impl OverrideCard<'_> {
    fn is_set(&self) -> bool {
        self.licenses.iter().any(|license| license.override_until.is_some())
    }
}
