//! Handles the buttons on a customer's page. An action that succeeds redirects to the page of the account or license
//! that it acted on, which then shows a notice of the result.

use super::confirm::Question;
use super::customer::{self, Customer, Draft};
use super::form::Form;
use super::{PageReply, standing, wording};
use crate::http::State;
use crate::model::{ActivationOutcome, License, OurLicenseId};
use crate::operations::licenses::HowToCheck;
use crate::operations::{Operations, Refusal, Result, invalid, overrides::grant};
use actix_web::web;
use jiff::Timestamp;
use std::time::Duration;

const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const ACTIVATION_WITHIN: Duration = Duration::from_secs(15);

pub async fn check(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    let page = customer.address("");
    let notice = form.once(|operations| async move {
        let before = customer.licenses(&operations).await?;
        let since = match &customer {
            Customer::License(id) => operations.check(*id, HowToCheck::default()).await?.since,
            Customer::Account(name) => operations.check_account(name, false).await?.1,
        };
        before.iter().for_each(|license| state.wake(Some(&license.store)));
        let read = || progress_of_check(&operations, &customer, since);
        let ((after, _), _) = state.wait_limit(ANSWER_WITHIN).poll_until(read, |(_, is_over)| *is_over).await?;
        Ok(result_of_check(&before, &after, since))
    });
    form.session.report(&page, &notice.await?)
}

/// Returns the customer's licenses, and whether the caller should stop waiting for their checks. The caller should stop
/// once every license has either been asked about after `since`, or belongs to a store that is paused or down.
async fn progress_of_check(
    operations: &Operations,
    customer: &Customer,
    since: Option<Timestamp>,
) -> Result<(Vec<License>, bool)> {
    let licenses = customer.licenses(operations).await?;
    let delays = operations.db.delays(licenses.iter().map(|license| license.id).collect(), Vec::new()).await?;
    let is_held = |license: &License| delays.iter().any(|delay| delay.store == license.store && delay.is_open_ended());
    let is_over = licenses.iter().all(|license| license.asked_at > since || is_held(license));
    Ok((licenses, is_over))
}

fn result_of_check(before: &[License], after: &[License], since: Option<Timestamp>) -> String {
    if !after.iter().all(|license| license.is_answered(since)) {
        return "You asked for a check, and the store had not answered yet. This page shows its answer when it comes."
            .to_owned();
    }
    let state = |license: &License| {
        let License { id, reason, store_status, product, expires_at, entitlements, .. } = license.clone();
        (id, reason, store_status, product, expires_at, entitlements.to_string())
    };
    let change = if before.iter().map(state).eq(after.iter().map(state)) {
        "Checked: nothing has changed."
    } else {
        "Checked: this page has been updated."
    };
    let telling = standing::most_telling(after, after.iter().any(|license| license.entitled));
    format!("{change} {}", telling.map(standing::verdict).unwrap_or_default())
}

pub async fn activate(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    let page = customer.address("");
    let license = customer.licenses(&form.operations).await?.pop();
    let License { id, store, .. } = license.ok_or(crate::operations::licenses::NO_SUCH_LICENSE)?;
    if !form.is_confirmed() {
        return form.ask(Question {
            title: "Activate this key?".to_owned(),
            consequence: "If the store's answer shows the need, this uses up one of the key's activations. Only the \
                          store can give that back."
                .to_owned(),
            button: "Activate the key".to_owned(),
            back: page,
            fields: Vec::new(),
        });
    }
    let notice = form.once(|operations| async move { await_activation(&state, &operations, id, &store).await });
    form.session.report(&page, &notice.await?)
}

async fn await_activation(state: &State, operations: &Operations, id: OurLicenseId, store: &str) -> Result<String> {
    let awaited = operations.check(id, HowToCheck { activate: true, force: false }).await?;
    state.wake(Some(store));
    let (license, _) = operations.await_verdict(awaited, &mut state.wait_limit(ACTIVATION_WITHIN)).await?;
    let activation = license.activation.clone().unwrap_or(ActivationOutcome::NotTried.into());
    Ok(match activation.outcome {
        ActivationOutcome::Activated => "The key was activated.".to_owned(),
        ActivationOutcome::NotNeeded => format!("No activation was used. {}", standing::verdict(&license)),
        ActivationOutcome::NotTried => "The store had not answered yet. The key is activated once it does.".to_owned(),
        // The store has sent the URL of a page on which the customer can approve the activation. This message leaves
        // that URL out, because the URL may contain the license key.
        ActivationOutcome::OauthRequired => {
            "The key was not activated: the store wants the customer to approve that. Ask them to enter it again."
                .to_owned()
        }
        ActivationOutcome::Refused => {
            let why = activation.message.or(activation.code).unwrap_or("no reason given".to_owned());
            format!("The store refused to activate the key: “{}”.", why.trim_end_matches('.'))
        }
        ActivationOutcome::Unclear => "The store did not say whether it activated the key. Look there.".to_owned(),
    })
}

pub async fn set_override(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    let wanted = (form.fields.get("for").to_owned(), form.fields.get("note").to_owned());
    change_override(&state, form, customer, Some(wanted)).await
}

pub async fn clear_override(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    change_override(&state, form, customer, None).await
}

/// Sets an override, or clears the customer's overrides if `wanted` is `None`. `wanted` holds the override's duration
/// and its note. The form is refused if its input is invalid, or if the customer's state has changed since the page was
/// shown (see `customer::fingerprint`). The customer's page is then shown again, with the reason for the refusal.
async fn change_override(
    state: &State,
    mut form: Form,
    customer: Customer,
    wanted: Option<(String, String)>,
) -> PageReply {
    let (seen, whose, typed) = (form.fields.get("seen").to_owned(), customer.clone(), wanted.clone());
    let changed = form.once(|operations| async move {
        let licenses = whose.licenses(&operations).await?;
        if customer::fingerprint(&licenses, &whose.offers(&operations, &licenses).await?) != seen {
            return Err(invalid("this page", "was behind: something changed meanwhile. Look at it, and send it again"));
        }
        let (done, count) = match wanted {
            Some((length, note)) => (
                "gave temporary access to",
                operations.set_override(&whose.selection(), &grant(&length, &note, None)?).await?,
            ),
            None => ("ended temporary access for", operations.clear_override(&whose.selection()).await?),
        };
        Ok(format!("You {done} {}.", wording::many(count, "license")))
    });
    match changed.await {
        Err(refusal @ Refusal::Field { .. }) => {
            let (length, note) = typed.unzip();
            let draft = Draft { note: note.unwrap_or_default(), length, problem: Some(refusal.to_string()) };
            form.session.address = customer.address("");
            customer::page(&form.operations, &form.session, &customer, draft).await
        }
        notice => {
            state.wake(None);
            form.session.report(&customer.address(""), &notice?)
        }
    }
}
