//! Enums whose values are spelled the same in Postgres, in JSON and on the command line.

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meaning:meta])* $variant:ident = $word:tt,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema, clap::ValueEnum)]
        pub enum $name {
            $($(#[$meaning])* #[serde(rename = $word)] #[value(name = $word)] $variant,)+
        }

        impl $crate::model::Word for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str($crate::model::Word::word(*self))
            }
        }
    )+};
}

pub trait Word: Copy + 'static {
    const ALL: &[Self];

    fn word(self) -> &'static str;

    fn from_word(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.word() == word)
    }
}

words! {
    /// Why a license has access, or has none.
    Reason {
        Unverified = "unverified",
        Valid = "valid",
        Grace = "grace",
        GraceExpired = "grace_expired",
        Denied = "denied",
        Override = "override",
    }

    /// What put an event in the inbox.
    Source {
        Webhook = "webhook",
        Settle = "settle",
        Registration = "registration",
        Manual = "manual",
        Sweep = "sweep",
        Expiry = "expiry",
        Import = "import",
        /// A registration that offers a new key.
        Replacement = "replacement",
    }

    /// What an inbox row is about.
    TargetKind {
        /// A license, by our id.
        Own = "own",
        License = "license",
        Subscription = "subscription",
    }

    EventStatus {
        Pending = "pending",
        Processing = "processing",
        Done = "done",
        Failed = "failed",
    }

    /// How an event reached the status `done`.
    Outcome {
        Checked = "checked",
        Coalesced = "coalesced",
        Unmapped = "unmapped",
        Removed = "removed",
        /// The event's check gave no verdict, and the license is asked about again later.
        NoVerdict = "no_verdict",
    }

    /// What caused a change: the source of a check, a person's action, or the passing of time.
    Cause {
        Webhook = "webhook",
        Settle = "settle",
        Registration = "registration",
        Manual = "manual",
        Sweep = "sweep",
        Expiry = "expiry",
        Import = "import",
        /// Only changes that an earlier release made have this cause.
        Probe = "probe",
        Override = "override",
        OverrideCleared = "override_cleared",
        OverrideEnded = "override_ended",
        GraceEnded = "grace_ended",
        /// Only changes that an earlier release made have this cause.
        IdentityChanged = "identity_changed",
        AccountChanged = "account_changed",
        Removed = "removed",
    }

    /// What a change means for its account.
    AccountEvent {
        /// The account had no access, and now has access.
        Gained = "gained",
        /// The account keeps access, with other entitlements or products.
        Changed = "changed",
        /// The account had access, and now has none.
        Lost = "lost",
        /// The account has been merged into another account. The old name has no access any more, but the customer
        /// keeps access under the other name.
        Merged = "merged",
    }

    /// What an entry of the audit trail records.
    Action {
        Registered = "registered",
        Updated = "updated",
        Mapped = "mapped",
        Removed = "removed",
        Valid = "valid",
        Denied = "denied",
        NoVerdict = "no_verdict",
        Override = "override",
        OverrideCleared = "override_cleared",
        OverrideEnded = "override_ended",
        GraceEnded = "grace_ended",
        CheckRequested = "check_requested",
        RetryRequested = "retry_requested",
        Retry = "retry",
        Failed = "failed",
        Unmapped = "unmapped",
        Paused = "paused",
        Resumed = "resumed",
        Acknowledged = "acknowledged",
        Activation = "activation",
        KeyReplaced = "key_replaced",
        KeyRefused = "key_refused",
        IdentityRefused = "identity_refused",
        Merged = "merged",
        Imported = "imported",
        KeysExported = "keys_exported",
        Erased = "erased",
        Probed = "probed",
        StoreRemoved = "store_removed",
        SignedIn = "signed_in",
        Restored = "restored",
    }

    /// What a token is for.
    Role {
        Read = "read",
        Backend = "backend",
        Support = "support",
        Admin = "admin",
    }

    /// The kind of a problem that `status` reports. Among problems of the same health, a kind that is listed earlier is
    /// graver.
    ProblemKind {
        Database = "database",
        DeliveriesRefused = "deliveries_refused",
        LossAlarm = "loss_alarm",
        GraceEnded = "grace_ended",
        GraceEnding = "grace_ending",
        OverridesEnding = "overrides_ending",
        DenialsUnconfirmed = "denials_unconfirmed",
        StoreDown = "store_down",
        Unserved = "unserved",
        FeedStopped = "feed_stopped",
        CertificateExpiring = "certificate_expiring",
        Encoding = "encoding",
        Durability = "durability",
        Paused = "paused",
        NeverValid = "never_valid",
        IdentityRefused = "identity_refused",
        ProductsUnset = "products_unset",
        LossesOverridden = "losses_overridden",
        WebhooksMissed = "webhooks_missed",
        DeliveriesRejected = "deliveries_rejected",
        Distrusted = "distrusted",
        Throttled = "throttled",
        Backlog = "backlog",
        EventsFailed = "events_failed",
        Stale = "stale",
        LongExpired = "long_expired",
        Retired = "retired",
    }

    /// Why a delivery was rejected. A malformed delivery has a reason of its own, which is not in this list.
    Rejected {
        UnknownStore = "unknown store",
        NoSignature = "no signature",
        BadSignature = "bad signature",
        SecretWithLineEnd = "signed with a line end after the secret",
        TooLarge = "the body must be at most 64 KiB",
        Incomplete = "the whole body must arrive within 5 s",
        Crowded = "too many large bodies are arriving; try again",
        BacklogFull = "too many deliveries are waiting; try again",
        NotCommitted = "the event could not be stored; try again",
    }

    /// How grave a problem is. The values are in the order of Nagios's exit codes.
    Health {
        Ok = "ok",
        Warning = "warning",
        Critical = "critical",
    }

    /// How a store's answer was read.
    Reading {
        Valid = "valid",
        Denied = "denied",
        NoVerdict = "no_verdict",
    }

    /// The events that WooNooW sends.
    WebhookType {
        LicenseRenewed = "license.renewed",
        LicenseRevoked = "license.revoked",
        SubscriptionStatusChanged = "subscription.status_changed",
    }

    /// What happened when the result of a check was to be stored.
    WriteResult {
        Stored = "stored",
        /// A check that began later has already stored a verdict.
        Outrun = "outrun",
        /// The license changed during the check, so the check's result no longer applies.
        Void = "void",
        /// Someone else has the license locked.
        Busy = "busy",
    }

    /// Why a registration is refused, given what is stored.
    Conflict {
        KeyNotPlain = "key_not_plain",
        KeyMasked = "key_masked",
        SeveralKeys = "several_keys",
        KeyTaken = "key_taken",
        /// The key is taken, by an account whose name differs only in letter case.
        AccountInOtherCase = "account_in_other_case",
        LicenseIdTaken = "license_id_taken",
        AccountMismatch = "account_mismatch",
    }

    /// What is known about a license's key.
    KeyState {
        /// The store has found the key, or an import has supplied the key.
        Known = "known",
        /// A customer has pasted the key, and the store has never found it.
        Pasted = "pasted",
    }

    /// What the store has said about a key that is to replace a license's present key.
    NewKey {
        Pending = "pending",
        Refused = "refused",
    }

    /// What came of `activate`.
    ActivationOutcome {
        Activated = "activated",
        /// The store's verdict is one that no activation would change.
        NotNeeded = "not_needed",
        /// The activation has not been made yet. It will be made once the store answers.
        NotTried = "not_tried",
        OauthRequired = "oauth_required",
        Refused = "refused",
        /// The call may or may not have used up an activation.
        Unclear = "unclear",
    }

    /// What a check does next when the store's answer shows that the key needs an activation.
    ActivationStep {
        Call = "call",
        /// The activation is no longer wanted, or an earlier activation call has already dealt with the request.
        Skip = "skip",
        /// Someone else has the license locked.
        Busy = "busy",
    }

    /// The kind of an error. Later releases may add more.
    Code {
        InvalidField = "invalid_field",
        UnknownStore = "unknown_store",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        LicenseNotFound = "license_not_found",
        AccountNotFound = "account_not_found",
        EventNotFound = "event_not_found",
        RouteNotFound = "route_not_found",
        MethodNotAllowed = "method_not_allowed",
        BodyTooSlow = "body_too_slow",
        KeyTaken = "key_taken",
        LicenseIdTaken = "license_id_taken",
        AccountMismatch = "account_mismatch",
        StoreInUse = "store_in_use",
        CursorGone = "cursor_gone",
        BodyTooLarge = "body_too_large",
        Internal = "internal",
        Unavailable = "unavailable",
    }
}

impl From<Source> for Cause {
    fn from(source: Source) -> Self {
        match source {
            Source::Webhook => Self::Webhook,
            Source::Settle => Self::Settle,
            Source::Registration | Source::Replacement => Self::Registration,
            Source::Manual => Self::Manual,
            Source::Sweep => Self::Sweep,
            Source::Expiry => Self::Expiry,
            Source::Import => Self::Import,
        }
    }
}
