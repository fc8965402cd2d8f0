//! Each way to a verdict, to one key's trouble and to a store that is down, against a scripted store.

use super::check::{Evidence, Interrupted, Priority, Result, Store, check, probe_for_recovery};
use super::finding::{Answer, Finding, LicenseToCheck, RetryAfter, WantedIdentity};
use super::row::{Lease, Row};
use crate::model::{KeyState, OurLicenseId, Source, SubscriptionId};
use crate::time::later;
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Identity;
use crate::woonoow::fault::{Fault, FaultKind};
use Says::*;
use jiff::Timestamp;
use secrecy::ExposeSecret;
use std::cell::RefCell;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const SETTLE: Duration = Duration::from_secs(30);
const CALL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Says {
    Valid,
    Expired,
    Unknown,
    Fails(FaultKind),
    Wait(u64),
    NoPermit,
}

const BROKEN: Says = Fails(FaultKind::ServerError);

struct Scripted {
    /// The calls that are expected, in order, each by its key.
    script: RefCell<Vec<(&'static str, Says)>>,
    others: Vec<LicenseToCheck>,
    distrusted: bool,
    /// What the fleet was told.
    told: RefCell<Vec<String>>,
    evidence: Evidence,
    started: Instant,
}

impl Scripted {
    /// Its other licenses are `b`, `c` and `d`, all valid.
    fn new(script: &[(&'static str, Says)]) -> Self {
        Self {
            script: RefCell::new(script.to_vec()),
            others: ["b", "c", "d"].map(valid).into(),
            distrusted: false,
            told: RefCell::default(),
            evidence: Evidence::default(),
            started: Instant::now(),
        }
    }

    fn with_others(self, others: impl Into<Vec<LicenseToCheck>>) -> Self {
        Self { others: others.into(), ..self }
    }

    fn tell(&self, news: String) -> Result<()> {
        self.told.borrow_mut().push(news);
        Ok(())
    }

    /// How the check ended, and then all that the fleet was told.
    async fn outcome(&self, license: &LicenseToCheck, row: &Row) -> String {
        let ended = check(self, license, row)
            .await
            .map_or_else(|why| format!("{why:?}"), |finding| finding.as_ref().map_or("no finding".into(), ending));
        self.told.borrow_mut().insert(0, ended);
        self.story()
    }

    fn story(&self) -> String {
        assert!(self.script.borrow().is_empty(), "a call that was expected was not made");
        self.told.take().join("; ")
    }
}

fn ending(finding: &Finding) -> String {
    let result = match &finding.result {
        Ok(verdict) if verdict.valid => "valid",
        Ok(_) => "denied",
        Err(no_verdict) => first_words(&no_verdict.cause),
    };
    let remark = if finding.accepts_wanted {
        " as wanted"
    } else if finding.is_typo {
        " as a typo"
    } else {
        ""
    };
    format!("{result}{remark}")
}

fn first_words(cause: &str) -> &str {
    cause.split(" (").next().unwrap()
}

impl Store for Scripted {
    fn settle(&self) -> Duration {
        SETTLE
    }

    fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    async fn call(&self, identity: &Identity, _: Priority) -> Result<Answer> {
        let (key, says) = self.script.borrow_mut().remove(0);
        assert_eq!(identity.license_key.expose_secret(), key);
        let sent = Instant::now();
        sleep(CALL).await;
        let reading = match says {
            Valid => Ok(Verdict { valid: true, ..Verdict::default() }),
            Expired => Ok(Verdict::default()),
            Unknown => Ok(Verdict { bare: true, ..Verdict::default() }),
            Fails(kind) => Err(kind.because("scripted")),
            Wait(seconds) => {
                Err(Fault { retry_after: Some(Duration::from_secs(seconds)), ..FaultKind::Throttled.because("429") })
            }
            NoPermit => return Err(Interrupted::NoPermit),
        };
        Ok(Answer { began: later(at(0), sent - self.started), sent, reading, text: None, distrusted: self.distrusted })
    }

    async fn licenses_to_probe(&self, _: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>> {
        Ok(self.others.clone())
    }

    async fn keep(&self, license: &LicenseToCheck, finding: Finding) -> Result<()> {
        self.tell(format!("{} is {}", license.identity.license_key.expose_secret(), ending(&finding)))
    }

    async fn refuse(&self, _: &LicenseToCheck, _: &Answer) -> Result<()> {
        self.tell("refused".into())
    }

    async fn mark_down(&self, cause: &Fault) -> Result<()> {
        let wait = cause.retry_after.map(|wait| format!(" for {wait:?}")).unwrap_or_default();
        self.tell(format!("down{wait}: {}", first_words(&cause.to_string())))
    }

    async fn slow_down(&self) -> Result<()> {
        self.tell("slower".into())
    }

    async fn mark_up(&self) -> Result<()> {
        self.tell("up".into())
    }

    async fn distrust(&self) -> Result<()> {
        self.tell("distrusted".into())
    }
}

/// Checks begin at 0.
fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn identity(key: &str) -> Identity {
    Identity { license_key: key.into(), ..Identity::default() }
}

fn unverified(key: &str) -> LicenseToCheck {
    LicenseToCheck {
        id: OurLicenseId(key.as_bytes()[0].into()),
        generation: 0,
        identity: identity(key),
        wanted: None,
        key_state: KeyState::Known,
        license_id: None,
        license_id_confirmed: true,
        subscription_id: None,
        subscription_id_confirmed: true,
        valid: None,
        verified_at: None,
        webhook_at: None,
        first_denied_at: None,
        last_error: None,
        retry_at: None,
    }
}

fn valid(key: &str) -> LicenseToCheck {
    LicenseToCheck { valid: Some(true), ..unverified(key) }
}

fn row(source: Source) -> Row {
    let background = source == Source::Sweep;
    Row {
        lease: Lease { event: Default::default(), token: Default::default(), attempts: 0, background, source },
        created_at: at(-1),
        next_attempt_at: at(-1),
        licenses: Vec::new(),
        reaches_confirmed_id: true,
        subscription: None,
        renewed_subscription: None,
        forced: false,
        revoked: false,
    }
}

/// Of the valid license `a`, after a webhook.
async fn outcome(script: &[(&'static str, Says)]) -> String {
    Scripted::new(script).outcome(&valid("a"), &row(Source::Webhook)).await
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_finds_the_license_is_the_verdict() {
    assert_eq!(outcome(&[("a", Valid)]).await, "valid");
    assert_eq!(outcome(&[("a", Expired)]).await, "denied");
}

#[tokio::test(start_paused = true)]
async fn a_bare_denial_counts_at_once_if_it_takes_nothing_away_or_is_expected() {
    let webhook = || row(Source::Webhook);
    for (license, row) in [
        (unverified("a"), webhook()),
        (valid("a"), Row { revoked: true, ..webhook() }),
        (valid("a"), Row { forced: true, ..row(Source::Sweep) }),
    ] {
        assert_eq!(Scripted::new(&[("a", Unknown)]).outcome(&license, &row).await, "denied");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_denial_counts_when_it_is_repeated_after_the_store_has_found_another_license() {
    assert_eq!(outcome(&[("a", Unknown), ("b", Valid), ("a", Unknown)]).await, "denied; b is valid");
    let past_others_that_are_gone = [("a", Unknown), ("b", Unknown), ("c", BROKEN), ("d", Expired), ("a", Unknown)];
    assert_eq!(outcome(&past_others_that_are_gone).await, "denied; d is denied");
}

#[tokio::test(start_paused = true)]
async fn a_bare_denial_needs_no_probe_when_no_valid_license_could_speak_against_it() {
    let seat = |key| LicenseToCheck { subscription_id: Some(SubscriptionId(9)), ..valid(key) };
    let cancelled = Row { subscription: Some(SubscriptionId(9)), ..row(Source::Webhook) };
    for others in [vec![seat("a")], vec![unverified("b")], vec![seat("b"), unverified("c")]] {
        assert_eq!(
            Scripted::new(&[("a", Unknown)]).with_others(others).outcome(&seat("a"), &cancelled).await,
            "denied"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn in_the_background_a_bare_denial_must_be_said_twice_a_settle_apart() {
    let script = [("a", Unknown), ("b", Valid), ("a", Unknown)];
    let first =
        check(&Scripted::new(&script), &valid("a"), &row(Source::Sweep)).await.unwrap().unwrap().result.unwrap_err();
    let said_at = later(at(0), 2 * CALL);
    assert_eq!((first.denied_at, first.retry), (Some(said_at), RetryAfter::Settle { at: later(said_at, SETTLE) }));

    for (first_denied_at, expected) in [(at(-29), "denial unconfirmed; b is valid"), (at(-30), "denied; b is valid")] {
        let license = LicenseToCheck { first_denied_at: Some(first_denied_at), ..valid("a") };
        assert_eq!(Scripted::new(&script).outcome(&license, &row(Source::Sweep)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_contradicts_itself_is_distrusted_unless_a_webhook_explains_it() {
    assert_eq!(outcome(&[("a", Unknown), ("b", Valid), ("a", Valid)]).await, "valid; b is valid; distrusted");
    let denied_before = LicenseToCheck { first_denied_at: Some(at(-30)), ..valid("a") };
    for (source, expected) in [(Source::Sweep, "valid; distrusted"), (Source::Webhook, "valid")] {
        assert_eq!(Scripted::new(&[("a", Valid)]).outcome(&denied_before, &row(source)).await, expected);
    }
    let store = Scripted { distrusted: true, ..Scripted::new(&[("a", Unknown), ("b", Valid), ("a", Unknown)]) };
    assert_eq!(store.outcome(&valid("a"), &row(Source::Webhook)).await, "store distrusted; b is valid");
}

#[tokio::test(start_paused = true)]
async fn a_fault_or_a_retry_after_is_one_keys_trouble_if_the_store_finds_another() {
    assert_eq!(outcome(&[("a", Fails(FaultKind::Firewall)), ("b", Valid)]).await, "firewall challenge; b is valid");
    assert_eq!(outcome(&[("a", BROKEN), ("b", Wait(3600)), ("c", Valid)]).await, "server error; c is valid");

    let store = Scripted::new(&[("a", Wait(3600)), ("b", Valid)]);
    let waits = check(&store, &valid("a"), &row(Source::Webhook)).await.unwrap().unwrap().result.unwrap_err();
    assert_eq!((waits.retry, store.story().as_str()), (RetryAfter::Backoff { not_before: at(3600) }, "b is valid"));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_finds_no_license_is_down_whatever_it_says() {
    for (first, others, expected) in [
        (BROKEN, [BROKEN; 3], "server error; down: server error"),
        (Unknown, [Unknown; 3], "denial unconfirmed; down: denial unconfirmed"),
        (BROKEN, [Unknown; 3], "server error; down: denial unconfirmed"),
        (Unknown, [Unknown, BROKEN, Unknown], "server error; down: server error"),
        (BROKEN, [Wait(3600), BROKEN, BROKEN], "server error; down: server error"),
    ] {
        let [b, c, d] = others;
        assert_eq!(outcome(&[("a", first), ("b", b), ("c", c), ("d", d)]).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_valid_license_any_word_from_the_plugin_shows_a_working_store() {
    for (says, expected) in [(Unknown, "server error"), (BROKEN, "server error; down: server error")] {
        let store = Scripted::new(&[("a", BROKEN), ("b", says)]).with_others([unverified("b")]);
        assert_eq!(store.outcome(&unverified("a"), &row(Source::Sweep)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn checks_that_fail_together_share_a_probe_and_an_earlier_call_is_no_evidence() {
    let store = Scripted::new(&[("x", Valid), ("a", BROKEN), ("e", BROKEN), ("b", Valid)]);
    let row = row(Source::Sweep);
    check(&store, &valid("x"), &row).await.unwrap();
    let (a, e) = (valid("a"), valid("e"));
    let (a, e) = tokio::join!(biased; check(&store, &a, &row), check(&store, &e, &row));
    assert_eq!(
        [ending(&a.unwrap().unwrap()), ending(&e.unwrap().unwrap()), store.story()],
        ["server error", "server error", "b is valid"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_interrupts_a_confirmation_but_a_fault_stands() {
    assert_eq!(outcome(&[("a", Unknown), ("b", NoPermit)]).await, "NoPermit");
    assert_eq!(outcome(&[("a", BROKEN), ("b", NoPermit)]).await, "server error");
}

#[tokio::test(start_paused = true)]
async fn a_store_is_up_once_it_finds_a_license_or_has_none() {
    for (store, expected) in [
        (Scripted::new(&[("b", BROKEN), ("c", Expired)]), "c is denied; up"),
        (Scripted::new(&[("b", Unknown), ("c", Unknown), ("d", Unknown)]), "down: denial unconfirmed"),
        (Scripted::new(&[]).with_others([]), "up"),
    ] {
        probe_for_recovery(&store).await.unwrap();
        assert_eq!(store.story(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wanted_identity_is_asked_about_first_and_never_keeps_the_working_one_from_its_verdict() {
    let wanted = WantedIdentity { identity: identity("new"), has_new_key: true, by_settings: false };
    let license = LicenseToCheck { wanted: Some(wanted), ..valid("a") };
    for (source, script, expected) in [
        (Source::Webhook, &[("new", Valid)][..], "valid as wanted"),
        (Source::Webhook, &[("new", Unknown), ("a", Valid)], "valid; refused"),
        (Source::Webhook, &[("new", Fails(FaultKind::Firewall)), ("a", Expired)], "denied"),
        (Source::Replacement, &[("new", Unknown)], "no finding; refused"),
    ] {
        assert_eq!(Scripted::new(script).outcome(&license, &row(source)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_of_an_id_that_was_only_claimed_spares_no_probe() {
    let license = LicenseToCheck { license_id_confirmed: false, ..valid("a") };
    let store = Scripted::new(&[("a", Unknown), ("b", Unknown), ("c", Unknown), ("d", Unknown)]);
    let revoked = Row { revoked: true, ..row(Source::Webhook) };
    assert_eq!(store.outcome(&license, &revoked).await, "denial unconfirmed; down: denial unconfirmed");
}

#[tokio::test(start_paused = true)]
async fn a_pasted_key_is_a_typo_only_if_the_store_works_and_a_typo_causes_no_probe() {
    let outage = |first| [("a", first), ("b", BROKEN), ("c", BROKEN), ("d", BROKEN)];
    for (key_state, source, script, expected) in [
        (KeyState::Pasted, Source::Registration, &[("a", Unknown)][..], "denied"),
        (KeyState::Pasted, Source::Sweep, &[("a", Unknown), ("b", Valid)], "denied as a typo; b is valid"),
        (KeyState::Pasted, Source::Registration, &[("a", BROKEN), ("b", Valid)], "server error as a typo; b is valid"),
        (KeyState::Pasted, Source::Sweep, &outage(Unknown), "denied; down: server error"),
        (KeyState::Pasted, Source::Registration, &outage(BROKEN), "server error; down: server error"),
        (KeyState::Typo, Source::Sweep, &[("a", BROKEN)], "server error as a typo"),
        (KeyState::Typo, Source::Registration, &[("a", Valid)], "valid"),
    ] {
        let license = LicenseToCheck { key_state, ..unverified("a") };
        assert_eq!(Scripted::new(script).outcome(&license, &row(source)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_of_the_whole_store_costs_one_probe_and_marks_no_license() {
    assert_eq!(outcome(&[("a", Wait(60)), ("b", Wait(20))]).await, "NoPermit; down for 20s: throttled");
    assert_eq!(outcome(&[("a", Unknown), ("b", Wait(60)), ("c", Wait(20))]).await, "NoPermit; down for 20s: throttled");

    let store = Scripted::new(&[("a", Wait(1)), ("b", Valid), ("e", Wait(1)), ("b", Valid)]);
    for key in ["a", "e"] {
        check(&store, &valid(key), &row(Source::Sweep)).await.unwrap();
    }
    assert_eq!(store.story(), "b is valid; b is valid; slower");
}
