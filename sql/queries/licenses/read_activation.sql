SELECT result FROM entitled.activations WHERE (license, identity) = ($license, $identity) AND result IS NOT NULL
