DELETE FROM entitled.used_nonces WHERE id = $id
