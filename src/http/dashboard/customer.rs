//! Builds the dashboard's page for an account or for one license. The page says whether the customer has access, why,
//! and what the dashboard's user can do about it.

use super::session::Session;
use super::standing::{self, Standing};
use super::times::{AsProse, Moment};
use super::widgets::HasBadge;
use super::{Failure, PageReply, address, wording};
use crate::db::accounts::LastPeriodLicense;
use crate::model::{Account, Delay, HistoryFilter, License, OurLicenseId, Period, Power, Reason, Selection};
use crate::operations::accounts::NO_SUCH_ACCOUNT;
use crate::operations::licenses::{LicenseStory, NO_SUCH_LICENSE};
use crate::operations::{Operations, Page, Result};
use actix_web::{FromRequest, HttpRequest, dev::Payload};
use askama::{Template, filters::HtmlSafe};
use futures_util::future::try_join_all;
use sha2::{Digest, Sha256};
use std::future::{Ready, ready};

pub const LENGTHS: [(&str, &str); 4] = [("1h", "1 hour"), ("1d", "1 day"), ("7d", "7 days"), ("30d", "30 days")];

#[derive(Clone)]
pub enum Customer {
    License(OurLicenseId),
    /// An account, given by its name. In a URL the name goes into the query and not the path, because in a path a
    /// browser would treat a name such as `..` as "go up one level".
    Account(String),
}

/// What the user had typed into an override form that was refused, so that the form can be shown again with that text.
#[derive(Default)]
pub struct Draft {
    pub note: String,
    pub length: Option<String>,
    pub problem: Option<String>,
}

/// What the customer would get from one license if an override were set on that license.
#[derive(Debug)]
pub struct Offer {
    license: String,
    goods: Option<String>,
    /// Whether the license gives access now and has no override.
    adds_nothing: bool,
}

/// The top section of both the account page and the license page. It says whether the customer has access, why, and
/// what the dashboard's user can do about it.
#[derive(Template)]
#[template(path = "summary.html")]
struct Summary<'a> {
    session: &'a Session,
    customer: &'a Customer,
    licenses: &'a [License],
    /// The license that best explains why the customer has access, or has none.
    telling: Option<&'a License>,
    standing: Standing,
    /// A link to the account's page, if this license gives no access but another license of the account does.
    by_another: Option<String>,
    to_activate: Option<OurLicenseId>,
    offers: Vec<Offer>,
    delays: Vec<Delay>,
    draft: Draft,
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    session: &'a Session,
    summary: Summary<'a>,
    account: &'a Account,
    history: Page<Period>,
}

#[derive(Template)]
#[template(path = "license.html")]
struct OneLicensePage<'a> {
    session: &'a Session,
    summary: Summary<'a>,
    story: &'a LicenseStory,
}

impl HtmlSafe for Summary<'_> {}

impl Offer {
    /// Predicts what an override would give. A denied or unverified license gets the entitlements that it last had, if
    /// those are known. Any other license keeps its present entitlements. This prediction must agree with
    /// `set_overrides.sql`, which sets the real override.
    fn new(LastPeriodLicense { license, entitlements_then }: &LastPeriodLicense) -> Self {
        let former = entitlements_then.as_ref().or(license.last_valid_entitlements.as_ref());
        let is_without_verdict_or_denied = matches!(license.reason, Reason::Denied | Reason::Unverified);
        let entitlements = former.filter(|_| is_without_verdict_or_denied).unwrap_or(&license.entitlements);
        Self {
            license: wording::license(license),
            goods: wording::goods(&license.product, [entitlements]),
            adds_nothing: matches!(license.reason, Reason::Valid | Reason::Grace),
        }
    }
}

impl Customer {
    /// Returns the address to which one of this customer's forms is sent. `form` is the end of that address's path,
    /// such as `/check`. If `form` is empty, the result is the address of the customer's page itself.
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

    /// Returns the licenses that an override of this customer would apply to, and what each would give. `licenses` must
    /// be the customer's own.
    pub async fn offers(&self, operations: &Operations, licenses: &[License]) -> Result<Vec<Offer>> {
        let gifts = match self {
            Self::License(_) => {
                try_join_all(licenses.iter().map(|license| operations.with_last_given(license))).await?
            }
            Self::Account(name) => operations.last_period(name).await?,
        };
        Ok(gifts.iter().map(Offer::new).collect())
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

/// Returns a digest of the state that a user sees before changing an override: each license's id, account and
/// `override_until`, and what a new override would give. The forms that set and end an override send this digest back.
/// If the digest no longer matches, the state has changed since the page was shown, and the form is refused.
pub fn fingerprint(licenses: &[License], offers: &[Offer]) -> String {
    let overrides =
        Vec::from_iter(licenses.iter().map(|license| (license.id, &license.account, license.override_until)));
    hex::encode(Sha256::digest(format!("{overrides:?} {offers:?}")))
}

pub async fn show(operations: Operations, session: Session, customer: Customer) -> PageReply {
    page(&operations, &session, &customer, Draft::default()).await
}

pub async fn page(operations: &Operations, session: &Session, customer: &Customer, draft: Draft) -> PageReply {
    match customer {
        Customer::Account(name) => {
            let account = &operations.account(name, None).await?;
            account.licenses.first().ok_or(NO_SUCH_ACCOUNT)?;
            let telling = standing::most_telling(&account.licenses, account.access.entitled);
            let summary = Summary::new(operations, session, customer, &account.licenses, telling, draft).await?;
            let history = operations.history(name, &HistoryFilter::default()).await?;
            session.show(&AccountPage { session, summary, account, history })
        }
        Customer::License(id) => {
            let story = &operations.license_story(*id).await?;
            let licenses = std::slice::from_ref(&story.license);
            let mut summary = Summary::new(operations, session, customer, licenses, licenses.first(), draft).await?;
            if let Some(name) = story.license.account.as_ref().filter(|_| !story.license.entitled)
                && operations.account(name, None).await?.access.entitled
            {
                summary.by_another = Some(Customer::Account(name.clone()).address(""));
            }
            session.show(&OneLicensePage { session, summary, story })
        }
    }
}

impl<'a> Summary<'a> {
    async fn new(
        operations: &Operations,
        session: &'a Session,
        customer: &'a Customer,
        licenses: &'a [License],
        telling: Option<&'a License>,
        draft: Draft,
    ) -> Result<Self> {
        let config = &operations.config;
        let may_activate =
            |license: &&License| session.may(Power::Administer) && standing::may_need_activation(license, config);
        Ok(Self {
            session,
            customer,
            licenses,
            telling,
            standing: telling.map_or_else(Standing::by_a_later_license, |it| Standing::new(it, licenses, config)),
            by_another: None,
            to_activate: telling.filter(may_activate).map(|license| license.id),
            offers: customer.offers(operations, licenses).await?,
            delays: operations.db.delays(licenses.iter().map(|license| license.id).collect(), Vec::new()).await?,
            draft,
        })
    }

    fn tone(&self) -> &'static str {
        self.telling.map_or("good", |license| license.badge().tone)
    }

    /// Returns the name of `telling`, the license that best explains why the customer has access or has none. Returns
    /// `None` if there is no such license, or if the customer has only one license, which needs no naming.
    fn name_of_telling(&self) -> Option<String> {
        self.telling.filter(|_| self.licenses.len() > 1).map(wording::license)
    }

    fn has_override(&self) -> bool {
        self.licenses.iter().any(|license| license.override_until.is_some())
    }

    fn needs_override(&self) -> bool {
        self.telling.is_some_and(|license| license.reason == Reason::GraceExpired)
    }

    fn fingerprint(&self) -> String {
        fingerprint(self.licenses, &self.offers)
    }

    /// Returns the text that tells the user, before they send the override form, what the override will give the
    /// customer.
    fn offer(&self) -> String {
        let is_one_of_several = self.licenses.len() > 1;
        let named = |offer: &Offer| match (&offer.goods, is_one_of_several) {
            (Some(goods), false) => goods.clone(),
            (Some(goods), true) => format!("{goods} by {}", offer.license),
            (None, false) => "plain access, since the store has named no product or features".to_owned(),
            (None, true) => format!("plain access by {}", offer.license),
        };
        let gives = Vec::from_iter(self.offers.iter().map(named)).join("; ");
        let mut words = if self.offers.iter().all(|offer| offer.adds_nothing) {
            format!("It adds nothing now, but keeps this if their access would end: {gives}.")
        } else if self.has_override() {
            format!("Giving it again sets a new end, counted from now. It gives: {gives}.")
        } else {
            format!("It lets them in whatever the store says, and gives: {gives}.")
        };
        if self.licenses.len() > self.offers.len() {
            words.push_str(" To give it for another of their licenses, open that one below.");
        }
        words
    }
}

impl OneLicensePage<'_> {
    fn former_goods(&self) -> Option<String> {
        wording::goods(None, &self.story.license.last_valid_entitlements)
    }
}

fn goods_of(license: &License) -> Option<String> {
    wording::goods(&license.product, [&license.entitlements])
}

fn goods_in(period: &Period) -> Option<String> {
    wording::goods(&period.products, &period.entitlements)
}
