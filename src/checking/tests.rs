//! Tests checks against a scripted store. The tests cover the ways in which a check can end: with a verdict, with a
//! problem of one key, or with the store marked down.

use super::check::{Interrupted, Priority, Result, StoreCalls, check};
use super::evidence::Evidence;
use super::finding::{Call, Finding, LicenseToCheck, WantedIdentity};
use super::probe::probe_for_recovery;
use super::row::{Lease, LeasedRow, RowTarget};
use crate::model::{Activation, ActivationOutcome, KeyState, OurLicenseId, Source, SubscriptionId, TargetKind};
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
    Activates(ActivationOutcome),
}

const BROKEN: Says = Fails(FaultKind::ServerError);

struct Scripted {
    /// The expected calls in order, each as the license key that is asked about and the answer to give.
    script: RefCell<Vec<(&'static str, Says)>>,
    others: Vec<LicenseToCheck>,
    distrusted: bool,
    finds_no_license: bool,
    slowed: bool,
    /// One text for each thing that the check has asked this mock to record, such as that the store is down.
    told: RefCell<Vec<String>>,
    evidence: Evidence,
    started: Instant,
}

impl Scripted {
    /// Returns a store that expects the calls of `script`. Its other licenses are `b`, `c` and `d`, all valid.
    fn new(script: &[(&'static str, Says)]) -> Self {
        Self {
            script: RefCell::new(script.to_vec()),
            others: ["b", "c", "d"].map(valid).into(),
            distrusted: false,
            finds_no_license: false,
            slowed: false,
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

    /// Runs a check, and returns a text that says how the check ended, followed by the entries of `told`.
    async fn outcome(&self, license: &LicenseToCheck, row: &LeasedRow) -> String {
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
    } else if finding.doubted {
        " but doubted"
    } else {
        ""
    };
    format!("{result}{remark}")
}

fn first_words(cause: &str) -> &str {
    cause.split(" (").next().unwrap()
}

impl StoreCalls for Scripted {
    fn settle(&self) -> Duration {
        SETTLE
    }

    fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    async fn call(&self, identity: &Identity, _: Priority) -> Result<Call> {
        let (key, says) = self.script.borrow_mut().remove(0);
        assert_eq!(identity.license_key.expose_secret(), key);
        let sent = Instant::now();
        sleep(CALL).await;
        let reading = match says {
            Valid => Ok(Verdict { valid: true, ..Verdict::default() }),
            Expired => Ok(Verdict::default()),
            Unknown => Ok(Verdict { bare: true, may_need_activation: true, ..Verdict::default() }),
            Fails(kind) => Err(kind.because("scripted")),
            Wait(seconds) => {
                Err(Fault { retry_after: Some(Duration::from_secs(seconds)), ..FaultKind::Throttled.because("429") })
            }
            Activates(_) => panic!("an activation was expected"),
            NoPermit => return Err(Interrupted::NoPermit),
        };
        Ok(Call {
            began: later(at(0), sent - self.started),
            sent,
            reading,
            text: None,
            distrusted: self.distrusted,
            store_finds_no_license: self.finds_no_license,
            store_is_slowed: self.slowed,
        })
    }

    async fn licenses_to_probe(&self, _: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>> {
        Ok(self.others.clone())
    }

    async fn activate(&self, _: &LicenseToCheck, _: Priority) -> Result<Option<Activation>> {
        let (call, says) = self.script.borrow_mut().remove(0);
        let ("activate", Activates(outcome)) = (call, says) else { panic!("an activation was not expected") };
        Ok(Some(outcome.into()))
    }

    async fn refuse(&self, _: &LicenseToCheck, _: &Call) -> Result<()> {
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

/// Returns the time that is `second` seconds after the start of the check.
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
        is_owed_activation: false,
        key_state: KeyState::Known,
        license_id: None,
        license_id_confirmed: true,
        subscription_id: None,
        subscription_id_confirmed: true,
        valid: None,
        verified_at: None,
        change_reported_at: None,
        first_denied_at: None,
        last_error: None,
        retry_at: None,
    }
}

fn valid(key: &str) -> LicenseToCheck {
    LicenseToCheck { valid: Some(true), ..unverified(key) }
}

fn row(source: Source) -> LeasedRow {
    let background = source == Source::Sweep;
    LeasedRow {
        lease: Lease { event: Default::default(), token: Default::default(), attempts: 0, background, source },
        created_at: at(-1),
        next_attempt_at: at(-1),
        licenses: Vec::new(),
        reaches_confirmed_id: true,
        target: None,
        renewed_subscription: None,
        forced: false,
        revoked: false,
    }
}

/// Returns the outcome of a check of the valid license `a`, after a webhook.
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
        (valid("a"), LeasedRow { revoked: true, ..webhook() }),
        (valid("a"), LeasedRow { forced: true, ..row(Source::Sweep) }),
    ] {
        assert_eq!(Scripted::new(&[("a", Unknown)]).outcome(&license, &row).await, "denied");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_denial_counts_when_it_is_repeated_after_the_store_has_found_another_license() {
    assert_eq!(outcome(&[("a", Unknown), ("b", Valid), ("a", Unknown)]).await, "denied");
    let past_others_that_are_gone = [("a", Unknown), ("b", Unknown), ("c", BROKEN), ("d", Expired), ("a", Unknown)];
    assert_eq!(outcome(&past_others_that_are_gone).await, "denied");
}

#[tokio::test(start_paused = true)]
async fn a_bare_denial_needs_no_probe_when_no_valid_license_could_speak_against_it() {
    let seat = |key| LicenseToCheck { subscription_id: Some(SubscriptionId(9)), ..valid(key) };
    let cancelled =
        LeasedRow { target: Some(RowTarget { kind: TargetKind::Subscription, id: 9 }), ..row(Source::Webhook) };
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
    assert_eq!((first.denied_at, first.retry_at), (Some(said_at), None));

    for (first_denied_at, expected) in [(at(-29), "denial unconfirmed"), (at(-30), "denied")] {
        let license = LicenseToCheck { first_denied_at: Some(first_denied_at), ..valid("a") };
        assert_eq!(Scripted::new(&script).outcome(&license, &row(Source::Sweep)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_contradicts_itself_is_distrusted_unless_a_webhook_explains_it() {
    assert_eq!(outcome(&[("a", Unknown), ("b", Valid), ("a", Valid)]).await, "valid; distrusted");
    let denied_before = LicenseToCheck { first_denied_at: Some(at(-30)), ..valid("a") };
    for (source, expected) in [(Source::Sweep, "valid; distrusted"), (Source::Webhook, "valid")] {
        assert_eq!(Scripted::new(&[("a", Valid)]).outcome(&denied_before, &row(source)).await, expected);
    }
    let store = Scripted { distrusted: true, ..Scripted::new(&[("a", Unknown), ("b", Valid), ("a", Unknown)]) };
    assert_eq!(store.outcome(&valid("a"), &row(Source::Webhook)).await, "store distrusted");
}

#[tokio::test(start_paused = true)]
async fn a_fault_or_a_retry_after_is_one_keys_trouble_if_the_store_finds_another() {
    assert_eq!(outcome(&[("a", Fails(FaultKind::Firewall)), ("b", Valid)]).await, "firewall challenge");
    assert_eq!(outcome(&[("a", BROKEN), ("b", Wait(3600)), ("c", Valid)]).await, "server error");

    let store = Scripted::new(&[("a", Wait(3600)), ("b", Valid)]);
    let waits = check(&store, &valid("a"), &row(Source::Webhook)).await.unwrap().unwrap().result.unwrap_err();
    assert_eq!((waits.retry_at, store.story().as_str()), (Some(at(3600)), ""));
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
        ["server error", "server error", ""]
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
        (Scripted::new(&[("b", BROKEN), ("c", Expired)]), "up"),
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
        (Source::Webhook, &[("new", Fails(FaultKind::Firewall)), ("a", Valid)], "valid"),
        (Source::Replacement, &[("new", Unknown)], "no finding; refused"),
    ] {
        assert_eq!(Scripted::new(script).outcome(&license, &row(source)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_of_an_id_that_was_only_claimed_spares_no_probe() {
    let license = LicenseToCheck { license_id_confirmed: false, ..valid("a") };
    let store = Scripted::new(&[("a", Unknown), ("b", Unknown), ("c", Unknown), ("d", Unknown)]);
    let revoked = LeasedRow { revoked: true, ..row(Source::Webhook) };
    assert_eq!(store.outcome(&license, &revoked).await, "denial unconfirmed; down: denial unconfirmed");
}

#[tokio::test(start_paused = true)]
async fn a_dead_key_gives_no_verdict_while_its_replacement_has_had_no_answer() {
    let offered = |has_failed: bool| {
        let wanted = WantedIdentity { identity: identity("new"), has_new_key: true, by_settings: false };
        LicenseToCheck { wanted: Some(wanted), last_error: has_failed.then(String::new), ..valid("a") }
    };
    let revoked = || LeasedRow { revoked: true, ..row(Source::Webhook) };
    let unknown = [("new", BROKEN), ("a", Unknown), ("b", Valid), ("a", Unknown)];
    for (license, row, script, expected) in [
        (offered(true), row(Source::Replacement), &unknown[..], "server error"),
        (offered(false), row(Source::Replacement), &[("new", BROKEN), ("a", Expired)], "server error"),
        (offered(true), row(Source::Replacement), &[("new", BROKEN), ("a", Expired)], "denied"),
        (offered(false), revoked(), &[("new", BROKEN), ("a", Expired)], "denied"),
    ] {
        assert_eq!(Scripted::new(script).outcome(&license, &row).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_customers_bare_denial_is_doubted_unless_the_store_finds_another_license() {
    let outage = [("a", Unknown), ("b", BROKEN), ("c", BROKEN), ("d", BROKEN)];
    for (pasted_at, source, script, expected) in [
        (at(-1), Source::Registration, &[("a", Unknown)][..], "denied"),
        (at(-30), Source::Sweep, &[("a", Unknown), ("b", Valid)], "denied"),
        (at(-30), Source::Sweep, &outage, "denied but doubted; down: server error"),
        (at(-3600), Source::Sweep, &[("a", Unknown)], "denied"),
    ] {
        let license =
            LicenseToCheck { key_state: KeyState::Pasted, change_reported_at: Some(pasted_at), ..unverified("a") };
        assert_eq!(Scripted::new(script).outcome(&license, &row(source)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_finds_no_license_still_gives_the_verdicts_that_need_no_probe() {
    let revoked = || LeasedRow { revoked: true, ..row(Source::Webhook) };
    for (license, row, says, expected) in [
        (valid("a"), row(Source::Webhook), Unknown, "denial unconfirmed"),
        (valid("a"), revoked(), Unknown, "denied but doubted"),
        (unverified("a"), row(Source::Sweep), Unknown, "denied but doubted"),
        (unverified("a"), row(Source::Sweep), Valid, "valid; up"),
    ] {
        let store = Scripted { finds_no_license: true, ..Scripted::new(&[("a", says)]) };
        assert_eq!(store.outcome(&license, &row).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_believed_denial_that_soon_turns_valid_again_starts_distrust() {
    for (denied_at, webhook_at, expected) in
        [(at(-30), at(-31), "valid; distrusted"), (at(-30), at(-29), "valid"), (at(-3600), at(-3601), "valid")]
    {
        let license = LicenseToCheck {
            valid: Some(false),
            first_denied_at: Some(denied_at),
            change_reported_at: Some(webhook_at),
            ..unverified("a")
        };
        assert_eq!(Scripted::new(&[("a", Valid)]).outcome(&license, &row(Source::Sweep)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttle_of_the_whole_store_costs_one_probe_and_marks_no_license() {
    let expected = "NoPermit; down for 20s: throttled";
    assert_eq!(outcome(&[("a", Wait(60)), ("b", Wait(20)), ("c", Wait(30))]).await, expected);
    assert_eq!(outcome(&[("a", Unknown), ("b", Wait(60)), ("c", Wait(20)), ("d", Wait(30))]).await, expected);
    let slowed = Scripted { slowed: true, ..Scripted::new(&[("a", Wait(60)), ("b", Wait(20))]) };
    assert_eq!(slowed.outcome(&valid("a"), &row(Source::Webhook)).await, expected);
}

#[tokio::test(start_paused = true)]
async fn throttled_keys_slow_the_store_down_only_when_they_come_close_together() {
    for (answers_between, expected) in [(0, "slower"), (3, "")] {
        let one_key = [&[("a", Wait(1)), ("b", Valid)][..], &vec![("e", Valid); answers_between]].concat();
        let store = Scripted::new(&one_key.repeat(4));
        for _ in 0..4 {
            for key in std::iter::once("a").chain(vec!["e"; answers_between]) {
                check(&store, &valid(key), &row(Source::Sweep)).await.unwrap();
            }
        }
        assert_eq!(store.story(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owed_activation_is_made_only_when_a_believed_denial_shows_the_need() {
    let activates = |outcome| ("activate", Activates(outcome));
    let outage = [("a", Unknown), ("b", Unknown), ("c", Unknown), ("d", Unknown)];
    for (license, script, expected) in [
        (unverified("a"), &[("a", Unknown), activates(ActivationOutcome::Activated), ("a", Valid)][..], "valid"),
        (unverified("a"), &[("a", Unknown), activates(ActivationOutcome::Refused)], "denied"),
        (unverified("a"), &[("a", Unknown), activates(ActivationOutcome::NotTried)], "activation not made: "),
        (unverified("a"), &[("a", Expired)], "denied"),
        (unverified("a"), &[("a", BROKEN), ("b", Valid)], "server error"),
        (valid("a"), &outage, "denial unconfirmed; down: denial unconfirmed"),
    ] {
        let license = LicenseToCheck { is_owed_activation: true, ..license };
        assert_eq!(Scripted::new(script).outcome(&license, &row(Source::Registration)).await, expected);
    }
}
