WITH ended AS (
    UPDATE entitled.activations SET ended_at = now(), result = $result::jsonb WHERE (license, identity) = ($license, $identity)
)
INSERT INTO entitled.audit (store, license, action, detail)
SELECT store, id, 'activation', concat_ws(': ', $result::jsonb ->> 'outcome', $result::jsonb ->> 'message')
FROM entitled.licenses WHERE id = $license
