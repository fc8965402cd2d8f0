//! What support can do for a customer. None leaves a notice: the page shows the state, which cannot go out of date.

use super::customer::{self, Customer, Draft};
use super::form::Form;
use super::{PageReply, redirect};
use crate::http::State;
use crate::operations::{Refusal, invalid, overrides::grant};
use actix_web::web;

pub async fn check(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    let page = customer.address("");
    form.once(|operations| async move {
        match &customer {
            Customer::License(id) => drop(operations.check(*id, Default::default()).await?),
            Customer::Account(name) => drop(operations.check_account(name, false).await?),
        }
        customer.licenses(&operations).await?.iter().for_each(|license| state.wake(Some(&license.store)));
        Ok(String::new())
    })
    .await?;
    Ok(redirect(&page).finish())
}

pub async fn set_override(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    let wanted = (form.fields.get("for").to_owned(), form.fields.get("note").to_owned());
    change_override(&state, form, customer, Some(wanted)).await
}

pub async fn clear_override(state: web::Data<State>, form: Form, customer: Customer) -> PageReply {
    change_override(&state, form, customer, None).await
}

/// `wanted` is its length and its note.
async fn change_override(
    state: &State,
    mut form: Form,
    customer: Customer,
    wanted: Option<(String, String)>,
) -> PageReply {
    let (seen, whose, typed) = (form.fields.get("seen").to_owned(), customer.clone(), wanted.clone());
    let changed = form.once(|operations| async move {
        if customer::fingerprint(&whose.licenses(&operations).await?) != seen {
            return Err(invalid("this page", "was behind: something changed meanwhile. Look at it, and send it again"));
        }
        match wanted {
            Some((length, note)) => operations.set_override(&whose.selection(), &grant(&length, &note, None)?).await?,
            None => operations.clear_override(&whose.selection()).await?,
        };
        Ok(String::new())
    });
    match changed.await {
        Err(refusal @ Refusal::Field { .. }) => {
            let (length, note) = typed.unzip();
            let draft = Draft { note: note.unwrap_or_default(), length, problem: Some(refusal.to_string()) };
            form.session.address = customer.address("");
            customer::page(&form.operations, &form.session, &customer, draft).await
        }
        changed => {
            changed?;
            state.wake(None);
            Ok(redirect(&customer.address("")).finish())
        }
    }
}
