CREATE OR REPLACE FUNCTION entitled.unverified_state(account text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT '{"entitled": false, "reason": "unverified", "store_status": null, "expires_at": null,
             "entitlements": {}, "product": null}'::jsonb || jsonb_build_object('account', account)
$$;
