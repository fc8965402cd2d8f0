//! Someone at the dashboard, without a browser.

use super::instance::Instance;
use reqwest::blocking::{RequestBuilder, Response};
use std::collections::BTreeMap;

/// Keeps cookies, and the hidden fields of the last page that it saw.
#[derive(Clone)]
pub struct Visitor<'a> {
    pub instance: &'a Instance,
    pub cookies: BTreeMap<String, String>,
    pub hidden: BTreeMap<String, String>,
}

pub struct Answer {
    pub status: u16,
    pub location: String,
    pub head: String,
    pub body: String,
}

pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn header(response: &Response, name: &str) -> Vec<String> {
    response.headers().get_all(name).iter().map(|value| value.to_str().unwrap().to_owned()).collect()
}

impl<'a> Visitor<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        let mut visitor = Self { instance, cookies: BTreeMap::new(), hidden: BTreeMap::new() };
        visitor.get("/sign-in");
        visitor
    }

    #[track_caller]
    pub fn signed_in(instance: &'a Instance, token: &str) -> Self {
        let mut visitor = Self::new(instance);
        assert_eq!(visitor.post("/sign-in", &[("token", token)]).location, "/");
        assert_eq!(visitor.get("/").status, 200);
        visitor
    }

    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let hidden = self.hidden.iter().map(|(name, value)| (&**name, &**value));
        let body = serde_urlencoded::to_string(BTreeMap::from_iter(hidden.chain(fields.iter().copied()))).unwrap();
        let request = self.instance.request(&format!("POST {path}"));
        request.header("Content-Type", "application/x-www-form-urlencoded").body(body)
    }

    pub fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Answer {
        self.send(self.form(path, fields))
    }

    pub fn get(&mut self, path: &str) -> Answer {
        self.send(self.instance.request(&format!("GET {path}")))
    }

    pub fn send(&mut self, request: RequestBuilder) -> Answer {
        let cookies = Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}")));
        let response = request.header("Cookie", cookies.join("; ")).send().unwrap();
        for cookie in header(&response, "set-cookie") {
            let (name, value) = cookie.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        let answer = Answer {
            status: response.status().as_u16(),
            location: header(&response, "location").concat(),
            head: format!("{:?}", response.headers()),
            body: response.text().unwrap(),
        };
        for field in answer.body.split(r#"type="hidden" name=""#).skip(1) {
            self.hidden
                .insert(field.split('"').next().unwrap().into(), between(field, "value=\"", "\"").unwrap().into());
        }
        answer
    }

    /// Sends a form, and returns the page that it leads to.
    #[track_caller]
    pub fn act(&mut self, path: &str, fields: &[(&str, &str)]) -> String {
        let answer = self.post(path, fields);
        assert_eq!(answer.status, 303, "{path}: {}", answer.body);
        self.get(&answer.location).body
    }
}
