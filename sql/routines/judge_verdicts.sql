-- sql/README.md explains the planner hints in this file.

-- Compares each new verdict with its license's row in `access`. The result tells `store_verdicts` whether to write the
-- verdict (`write_result`), and what the verdict changes. `busy` lists the licenses that another transaction has
-- locked. `tuple` is the row's `ctid`, which lets `store_verdicts` update the row without a second index lookup.
CREATE OR REPLACE FUNCTION entitled.judge_verdicts(verdicts jsonb, busy bigint[], judged_at timestamptz)
RETURNS TABLE (
    license bigint, generation integer, was_valid boolean, began timestamptz, answer text, inactive boolean,
    event bigint, cause text, client_domain text, installation_id text, is_wanted boolean,
    valid boolean, bare boolean, doubted boolean, store_status text, expires_at timestamptz,
    entitlements jsonb, product text, store_message text,
    tuple tid, write_result text, was_failing boolean, needs_no_activation boolean, takes_away boolean,
    owed_entitlements jsonb, restores boolean, ends_override boolean, missed_a_webhook boolean, latest_product text,
    changed boolean, may_have_lapsed boolean
)
LANGUAGE sql STABLE AS $$
    SELECT v.*, a.ctid AS tuple,
        CASE
            WHEN v.license = ANY (busy) THEN 'busy'
            WHEN a.verified_at >= v.began THEN 'outrun'
            -- Discard the verdict if the license's identity has changed since the check began. Also discard a denial if
            -- the license became valid during the check. A denial is double-checked only if the license was valid when
            -- the check began. This denial was therefore not double-checked, and must not take access away.
            WHEN a.generation <> v.generation OR a.valid AND NOT v.valid AND NOT v.was_valid THEN 'void'
            ELSE 'stored'
        END AS write_result,
        a.last_error IS NOT NULL AS was_failing,
        (a.activation_wanted_at < v.began AND v.is_wanted AND NOT v.inactive) IS TRUE AS needs_no_activation,
        a.valid AND (NOT v.valid OR v.entitlements = '{}' AND a.entitlements <> '{}') AS takes_away,
        owed.entitlements AS owed_entitlements,
        back.restores, back.restores AND a.override_until_valid AND a.override_until IS NOT NULL AS ends_override,
        -- If a sweep or an expiry check is the first to find a renewal or a denial, the store's webhook about it was
        -- probably missed. Two kinds of denial do not count, because no webhook is expected for them: an expiry, and
        -- `other_product`, which comes from our own `products` setting. A store may report an expiry date that moves
        -- forward with the clock. So for a license that was already valid, a later date counts as a renewal only if it
        -- has moved over a day further than the clock has.
        v.cause IN ('sweep', 'expiry') AND CASE
            WHEN v.valid THEN v.expires_at - a.expires_at > v.began - a.verified_at + interval '1 day'
                OR NOT a.valid AND v.expires_at > a.expires_at
            ELSE a.valid AND v.store_status !~* 'expired|other_product'
        END AS missed_a_webhook,
        named.product AS latest_product,
        (a.valid, a.store_status, a.expires_at, a.entitlements, a.product)
            IS DISTINCT FROM (v.valid, v.store_status, v.expires_at, v.entitlements, named.product) AS changed,
        a.due_at + a.grace <= judged_at AS may_have_lapsed
    FROM jsonb_to_recordset(verdicts) AS v (
        license bigint, generation integer, was_valid boolean, began timestamptz, answer text, inactive boolean,
        event bigint, cause text, client_domain text, installation_id text, is_wanted boolean,
        valid boolean, bare boolean, doubted boolean, store_status text, expires_at timestamptz,
        entitlements jsonb, product text, store_message text
    ),
        LATERAL (SELECT ctid, * FROM entitled.access WHERE license = v.license OFFSET 0) a,
        -- `owed` holds the entitlements that the customer is expected to get back: those that the license had before it
        -- lost them. If there are none, it holds those of an override that lasts until the license is valid
        -- (`override_until_valid`), such as an import gives.
        --
        -- If `owed` is not empty but a valid verdict has no entitlements, `restores` below is false. Such a verdict
        -- does not end an override with `override_until_valid`, and the `status` command reports that override.
        LATERAL (SELECT coalesce(a.last_valid_entitlements, CASE
            WHEN v.valid AND a.valid IS NOT TRUE AND a.override_until_valid THEN a.override_entitlements
        END)) owed (entitlements),
        LATERAL (
            SELECT v.valid AND (v.entitlements <> '{}' OR coalesce(owed.entitlements, '{}') = '{}')
        ) back (restores),
        -- A denial often names no product. The license then keeps its previous product, so that the backend still sees
        -- a product if an override lets the customer in.
        LATERAL (SELECT CASE WHEN v.valid THEN v.product ELSE coalesce(v.product, a.product) END) named (product)
$$;
