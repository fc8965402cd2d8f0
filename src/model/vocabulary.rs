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
        /// The check of a new key that was registered to replace a license's present key.
        Replacement = "replacement",
    }

    /// The kind of id by which an event names its target.
    TargetKind {
        /// A license, named by the `id` that entitled gave it and not by the store's `license_id`.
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
        /// A probe of the store gave the license a verdict. Only old entries in the feed have this cause, because the
        /// present release never writes it.
        Probe = "probe",
        Override = "override",
        OverrideCleared = "override_cleared",
        OverrideEnded = "override_ended",
        GraceEnded = "grace_ended",
        /// A request changed the license's key or domain. Only old entries in the feed have this cause, because the
        /// present release never writes it.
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

    /// The role of a token, which decides what the token's holder may do.
    Role {
        Read = "read",
        Backend = "backend",
        Support = "support",
        Admin = "admin",
    }

    /// The kind of a problem that `status` reports. The kinds are listed from most to least serious. That order ranks
    /// problems which have the same `Health`, such as two warnings.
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

    /// Why a webhook request was rejected. The reasons for rejecting a malformed webhook are in `Malformed` instead.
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

    /// How entitled interpreted a store's answer.
    Reading {
        Valid = "valid",
        Denied = "denied",
        NoVerdict = "no_verdict",
    }

    /// The types of webhook that WooNooW sends.
    WebhookType {
        LicenseRenewed = "license.renewed",
        LicenseRevoked = "license.revoked",
        SubscriptionStatusChanged = "subscription.status_changed",
    }

    /// The outcome of trying to save a check's result in the database.
    WriteResult {
        Stored = "stored",
        /// A check that began later has already stored a verdict.
        Outrun = "outrun",
        /// The license changed during the check, so the check's result no longer applies.
        Void = "void",
        /// Another transaction has locked the license, so the result was not saved.
        Busy = "busy",
    }

    /// Why a key cannot be registered: either the key's text is unacceptable, or the registration conflicts with a
    /// stored license.
    Conflict {
        KeyNotPlain = "key_not_plain",
        KeyMasked = "key_masked",
        SeveralKeys = "several_keys",
        KeyTaken = "key_taken",
        /// The key already belongs to another account, whose name differs from the requested name only in letter case.
        AccountInOtherCase = "account_in_other_case",
        LicenseIdTaken = "license_id_taken",
        AccountMismatch = "account_mismatch",
    }

    /// Whether there is evidence that a license's key is a real key.
    KeyState {
        /// The store has recognized the key at least once, or the key was imported.
        Known = "known",
        /// A customer has pasted the key, and the store has never recognized it.
        Pasted = "pasted",
    }

    /// The state of a key that is to replace a license's present key. `pending` means that the store has said nothing
    /// about the key yet. `refused` means that the store has answered, and has not accepted the key.
    NewKey {
        Pending = "pending",
        Refused = "refused",
    }

    /// The outcome of a request to activate a key at its store.
    ActivationOutcome {
        Activated = "activated",
        /// No activation was attempted, because activating the key would not change the store's verdict.
        NotNeeded = "not_needed",
        /// The activation has not been made yet. It will be made once the store answers, if the answer shows that the
        /// key may need activating.
        NotTried = "not_tried",
        OauthRequired = "oauth_required",
        Refused = "refused",
        /// It is not known whether the store activated the key. The call may have used up one of the key's limited
        /// activations.
        Unclear = "unclear",
    }

    /// What a check does next when the store's answer shows that the key may need activating.
    ActivationStep {
        Call = "call",
        /// Do not call the store to activate the key. No activation is requested any more, or the license's identity
        /// has changed during the check, or an earlier call has already dealt with the request.
        Skip = "skip",
        /// Another transaction has locked the license, so the activation cannot begin now.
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
