CREATE TEMPORARY TABLE import (
    line bigint, store text COLLATE "C", license_key text, key_hash bytea, hash_as_typed bytea, flaw text,
    license_id bigint, license_id_confirmed boolean, subscription_id bigint, subscription_id_confirmed boolean,
    has_subscription boolean, account text COLLATE "C", client_domain text, installation_id text, transfer boolean,
    entitlements text
) ON COMMIT DROP
