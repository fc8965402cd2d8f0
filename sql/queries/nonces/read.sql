SELECT result FROM entitled.used_nonces WHERE id = $id
