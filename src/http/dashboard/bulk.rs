//! Handles the buttons that act on all licenses in a list. A button sends the list's filter, and not the ids of the
//! licenses shown. The action therefore covers every license that matches the filter when the button is pressed,
//! including the licenses on the list's other pages. A new override skips the licenses whose present override lasts
//! longer.

use super::confirm::Question;
use super::customer::Draft;
use super::filter::Filter;
use super::form::Form;
use super::wording::many;
use super::{PageReply, licenses};
use crate::http::State;
use crate::model::{LicenseFilter, Reason, Selection};
use crate::operations::{Refusal, Result, invalid, moment, overrides::grant};
use actix_web::web;

/// Turns the list's filter into a `Selection` of the same licenses. The filter must name a store. Beyond the store, it
/// may narrow the list only by `reason`, `denied_since` and `store_status`. Any other filter is refused.
pub fn selection(filter: &Filter<LicenseFilter>) -> Result<Selection<'_>> {
    let LicenseFilter { store, reason, denied_since, store_status, .. } = &filter.given;
    if store.is_none() || !filter.has_only(&["store", "reason", "denied_since", "store_status", "limit"]) {
        return Err(invalid("the list", "must be narrowed to one store, and further only by access, status or time"));
    }
    let denied_since = moment("denied_since", denied_since.as_deref())?;
    let (store, store_status) = (store.as_deref(), store_status.as_deref().map(str::trim));
    Ok(Selection { store, reason: *reason, denied_since, store_status, ..Selection::default() })
}

async fn count_listed(form: &Form, filter: &Filter<LicenseFilter>) -> Result<i64> {
    selection(filter)?;
    Ok(form.operations.place_of_licenses(&filter.given, i64::MAX).await?.total)
}

pub async fn check(state: web::Data<State>, form: Form, filter: Filter<LicenseFilter>) -> PageReply {
    let list = format!("/licenses{}", filter.query());
    let notice = form.once(|operations| async move {
        let count = operations.check_many(&selection(&filter)?, Default::default()).await?;
        state.wake(filter.given.store.as_deref());
        Ok(format!("You asked for checks of {}. The list follows the store's answers.", many(count, "license")))
    });
    form.session.report(&list, &notice.await?)
}

pub async fn set_overrides(state: web::Data<State>, mut form: Form, filter: Filter<LicenseFilter>) -> PageReply {
    let (length, note) = (form.fields.get("for").to_owned(), form.fields.get("note").to_owned());
    let (list, count) = (format!("/licenses{}", filter.query()), count_listed(&form, &filter).await?);
    if !form.is_confirmed() && count > form.fields.get("shown").parse().unwrap_or(0) {
        return form.ask(Question {
            title: format!("The list has grown to {}", many(count, "license")),
            consequence: "Nothing has been done yet. If you go on, all that are on the list at that moment get \
                          temporary access."
                .to_owned(),
            button: format!("Give temporary access to {}", many(count, "license")),
            back: list,
            fields: vec![("for", length), ("note", note)],
        });
    }
    let (wanted, listed) = (grant(&length, &note, None), filter.clone());
    let notice = form.once(|operations| async move {
        let count = operations.set_override(&selection(&listed)?, &wanted?).await?;
        state.wake(None);
        Ok(format!("You gave temporary access to {}. Once the store is mended, check them.", many(count, "license")))
    });
    match notice.await {
        Err(refusal @ Refusal::Field { .. }) => {
            form.session.address = list;
            let draft = Draft { note, length: Some(length), problem: Some(refusal.to_string()) };
            licenses::page(&form.operations, &form.session, filter, draft).await
        }
        notice => form.session.report(&format!("/licenses{}", filter.with("reason", "override")), &notice?),
    }
}

pub async fn clear_overrides(state: web::Data<State>, form: Form, filter: Filter<LicenseFilter>) -> PageReply {
    if filter.given.reason != Some(Reason::Override) {
        return Err(invalid("the list", "must be narrowed to those that have temporary access").into());
    }
    let (list, count) = (format!("/licenses{}", filter.query()), count_listed(&form, &filter).await?);
    if !form.is_confirmed() || count > form.fields.get("shown").parse().unwrap_or(0) {
        let button = format!("End temporary access for {}", many(count, "license"));
        return form.ask(Question {
            title: format!("{button}?"),
            consequence: "Each of them loses access at once, unless the store says yes to it.".to_owned(),
            button,
            back: list,
            fields: vec![("shown", count.to_string())],
        });
    }
    let notice = form.once(|operations| async move {
        let count = operations.clear_override(&selection(&filter)?).await?;
        state.wake(None);
        Ok(format!("You ended temporary access for {}.", many(count, "license")))
    });
    form.session.report(&list, &notice.await?)
}
