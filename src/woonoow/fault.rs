//! Defines the reasons why a call to a store can give no verdict. Each reason has a name and a remedy for the operator.

use std::{fmt, time::Duration};

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
    pub retry_after: Option<Duration>,
    /// True if no connection was made, so that the store cannot have acted on the request.
    pub was_not_sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    Unreachable,
    Timeout,
    Certificate,
    Redirect,
    Maintenance,
    Throttled,
    ServerError,
    Firewall,
    PluginInactive,
    RestLockedDown,
    RequestIncomplete,
    PhpOutput,
    NotJson,
    Compressed,
    TooLarge,
    ConfiguredFault,
    UnknownShape,
    /// The store answered with a 2xx status and `success: false`, but nothing in the answer denies the license.
    Unsuccessful,
    Doubtful,
    NoProduct,
    DenialUnconfirmed,
    Distrusted,
}

impl FaultKind {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unreachable => ("store unreachable", "check DNS, the network and any proxy"),
            Self::Timeout => ("timeout", "check the store's load, or raise checks.timeout"),
            Self::Certificate => ("certificate refused", "renew the store's certificate, or set ca_file"),
            Self::Redirect => ("redirect", "set validate_url to the final address"),
            Self::Maintenance => ("maintenance", "wait for the store to come back"),
            Self::Throttled => {
                ("throttled", "checks slow down by themselves; raise the store's limit if they fall behind")
            }
            Self::ServerError => ("server error", "read the store's PHP and web server logs"),
            Self::Firewall => ("firewall challenge", "allow this host in the store's firewall, or set header_files"),
            Self::PluginInactive => ("plugin inactive", "activate WooNooW and its licensing module"),
            Self::RestLockedDown => ("REST locked down", "allow the validate route in the security plugin"),
            Self::RequestIncomplete => {
                ("request arrived incomplete", "check the store's identity settings and any proxy")
            }
            Self::PhpOutput => ("PHP output before the JSON", "turn off display_errors on the store"),
            Self::NotJson => ("not the plugin's answer", "check validate_url; plain permalinks need ?rest_route="),
            Self::Compressed => ("compressed answer", "make the store or its CDN honour Accept-Encoding: identity"),
            Self::TooLarge => ("answer past 256 KiB", "check validate_url"),
            Self::ConfiguredFault => ("listed in fault_codes", "see what the store means by this code"),
            Self::UnknownShape => {
                ("unknown shape", "run `entitled store probe` and adjust the store's [answer] settings")
            }
            Self::Unsuccessful => ("no success", "read the store's answer; the license may need activating"),
            Self::Doubtful => ("doubtful answer", "read the store's answer, and adjust its [answer] settings"),
            Self::NoProduct => {
                ("no product", "run `entitled store probe` and set answer.product, or set products = \"all\"")
            }
            Self::DenialUnconfirmed => (
                "denial unconfirmed",
                "check client_domain; if the denial is real, run `entitled license check --force`",
            ),
            Self::Distrusted => ("store distrusted", "look for a failing database, replica or cache at the store"),
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Fault {
        Fault { kind: self, detail: detail.into(), retry_after: None, was_not_sent: false }
    }
}

impl Fault {
    pub fn is_throttle(&self) -> bool {
        self.kind == FaultKind::Throttled
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, remedy) = self.kind.words();
        write!(f, "{name} ({}): {remedy}", self.detail)
    }
}
