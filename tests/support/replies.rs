//! Holds the API's replies to `docs/openapi.json`.

use jsonschema::Validator;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| include_str!("../../docs/openapi.json").parse().unwrap());
static VALIDATORS: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> = LazyLock::new(Mutex::default);

pub trait Reply: Sized {
    /// The status and the body, which is null if it is empty.
    fn try_reply(self) -> reqwest::Result<(u16, Value)>;

    #[track_caller]
    fn reply(self) -> (u16, Value) {
        self.try_reply().unwrap()
    }
}

impl Reply for RequestBuilder {
    fn try_reply(self) -> reqwest::Result<(u16, Value)> {
        let (client, request) = self.build_split();
        let request = request?;
        let (method, path) = (request.method().as_str().to_lowercase(), request.url().path().to_owned());
        let response = client.execute(request)?;
        let status = response.status().as_u16();
        let body = response.text()?.parse().unwrap_or_default();
        if path.starts_with("/v1/") {
            validate(&method, &path, status, &body);
        }
        Ok((status, body))
    }
}

fn validate(method: &str, path: &str, status: u16, body: &Value) {
    let fits = |template: &str| {
        let (wanted, given) = (template.split('/'), path.split('/'));
        wanted.clone().count() == given.clone().count() && wanted.zip(given).all(|(a, b)| a == b || a.starts_with('{'))
    };
    let paths = DOCUMENT["paths"].as_object().unwrap().iter();
    let operation = paths.filter(|(template, _)| fits(template)).find_map(|(_, methods)| methods.get(method));
    let schema = match operation.map(|operation| &operation["responses"][status.to_string()]) {
        _ if status >= 400 => json!({"$ref": "#/components/schemas/Problem"}),
        Some(documented @ Value::Object(_)) => {
            documented.pointer("/content/application~1json/schema").cloned().unwrap_or(json!({"type": "null"}))
        }
        _ => panic!("{method} {path} gave {status}, which openapi.json does not name"),
    };
    let build = || jsonschema::draft202012::new(&json!({"allOf": [schema], "components": DOCUMENT["components"]}));
    let validator =
        VALIDATORS.lock().unwrap().entry(schema.to_string()).or_insert_with(|| build().unwrap().into()).clone();
    if let Err(error) = validator.validate(body) {
        panic!(
            "{method} {path} gave a {status} that openapi.json does not allow, at {}: {error}",
            error.instance_path()
        );
    }
}
