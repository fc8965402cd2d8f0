//! The question that comes before what cannot be undone. Its answer sends the same form again, marked as confirmed.

use super::PageReply;
use super::form::Form;
use super::session::Session;
use super::times::{AsProse, Moment};
use askama::Template;

pub struct Question {
    pub title: String,
    pub consequence: String,
    pub button: String,
    /// The page that has the form.
    pub back: String,
    /// What the form sends when it is confirmed.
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
