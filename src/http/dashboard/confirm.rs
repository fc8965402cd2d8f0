//! Shows the page that asks the user to confirm an action that is hard to undo or that affects many licenses. The
//! page's button submits the action's form again, this time with `confirmed=yes`.

use super::PageReply;
use super::form::Form;
use super::session::Session;
use super::times::{AsProse, Moment};
use askama::Template;

pub struct Question {
    pub title: String,
    pub consequence: String,
    pub button: String,
    /// The address of the page to go back to if the user declines.
    pub back: String,
    /// The fields that the form sends again when the user confirms.
    pub fields: Vec<(&'static str, String)>,
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct ConfirmPage<'a> {
    session: &'a Session,
    action: String,
    question: Question,
}

impl Form {
    pub fn is_confirmed(&self) -> bool {
        self.fields.get("confirmed") == "yes"
    }

    pub fn ask(mut self, question: Question) -> PageReply {
        let action = std::mem::replace(&mut self.session.address, question.back.clone());
        self.session.show(&ConfirmPage { session: &self.session, action, question })
    }
}
