-- sql/README.md explains the planner hints in this file.

-- Decides whether the caller should now call the store to activate the license `own`, and returns the decision in
-- `step` (the Rust enum `ActivationStep`). The call is recorded before it is made, so that no other instance makes it
-- too. Its outcome is recorded as `unclear` at first, and stays so if the caller is killed during the call.
--
-- `began` identifies the call. If the caller's database connection breaks, the caller can run this function again with
-- the same `began`, and gets the same decision.
CREATE OR REPLACE FUNCTION entitled.begin_activation(
    own bigint, of_generation integer, of_identity bytea, began timestamptz, lease interval,
    OUT step text, OUT token text
)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_variable
DECLARE
    a entitled.access;
    last entitled.activations;
BEGIN
    IF entitled.lock_or_skip(ARRAY[own]) <> '{}' THEN
        step := 'busy';
        RETURN;
    END IF;
    SELECT * INTO a FROM entitled.access WHERE license = own;
    SELECT * INTO last FROM entitled.activations WHERE license = own;
    token := last.token;
    IF last.began_at = began THEN
        step := 'call';
        RETURN;
    ELSIF (a.activation_wanted_at IS NOT NULL AND a.generation = of_generation) IS NOT TRUE THEN
        step := 'skip';
        RETURN;
    END IF;

    -- If the previous call was for the same identity, skip the new call in two cases, so that the store does not count
    -- two activations. In the first case, this request came before the previous call ended, so that call's outcome
    -- answers it too. In the second case, the previous call succeeded, and no check has found the license valid since.
    --
    -- Neither case applies after the outcome `oauth_required`. That outcome uses up no activation, and each request
    -- needs its own URL at which the customer approves the activation.
    IF last.identity = of_identity AND last.result ->> 'outcome' <> 'oauth_required' AND (
        a.activation_ended_at >= a.activation_wanted_at
        OR last.result ->> 'outcome' = 'activated' AND (
            a.valid AND a.verified_at > a.activation_ended_at
            OR a.denied_since > a.activation_ended_at AND a.last_valid_entitlements IS NOT NULL
        ) IS NOT TRUE
    ) THEN
        UPDATE entitled.access SET activation_wanted_at = NULL, activation = last.result WHERE license = own;
        step := 'skip';
        RETURN;
    END IF;

    INSERT INTO entitled.activations (license, identity, began_at, result)
    VALUES (own, of_identity, began, '{"outcome": "unclear", "message": "the call has not ended"}')
    ON CONFLICT (license) DO UPDATE
    SET identity = excluded.identity, began_at = excluded.began_at, result = excluded.result, approval = NULL
    RETURNING * INTO last;
    UPDATE entitled.access
    SET activation_wanted_at = NULL, activation = last.result, activation_ended_at = now() + lease
    WHERE license = own;
    step := 'call';
END
$$;

-- Records the outcome of the activation call that started at `began`. The outcome `not_tried` means that the store did
-- not process the call, so the activation is marked as requested again. Returns false, and records nothing, if another
-- transaction has locked the license.
CREATE OR REPLACE FUNCTION entitled.end_activation(
    own bigint, began timestamptz, new_result jsonb, new_approval jsonb, sent_token text
) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    was_taken boolean := new_result ->> 'outcome' <> 'not_tried';
BEGIN
    IF entitled.lock_or_skip(ARRAY[own]) <> '{}' THEN
        RETURN false;
    END IF;
    UPDATE entitled.activations
    SET result = CASE WHEN was_taken THEN new_result END, approval = new_approval,
        token = CASE WHEN was_taken THEN nullif(token, sent_token) ELSE token END
    WHERE license = own AND began_at = began;
    IF FOUND THEN
        WITH ended AS (
            UPDATE entitled.access
            SET activation = new_result, activation_ended_at = now(), activation_wanted_at = CASE
                WHEN NOT was_taken THEN coalesce(activation_wanted_at, now())
                -- If another activation request came during the call, this outcome answers that request too, so the
                -- request is cleared. But if the store returned a URL for the customer's approval, the request stays
                -- pending, because each request needs its own URL.
                WHEN new_approval IS NOT NULL THEN activation_wanted_at
            END
            WHERE license = own RETURNING store
        )
        INSERT INTO entitled.audit (store, license, action, detail)
        SELECT store, own, 'activation', concat_ws(': ', new_result ->> 'outcome', new_result ->> 'message')
        FROM ended WHERE was_taken;
    END IF;
    RETURN true;
END
$$;
