UPDATE entitled.used_nonces SET result = $result WHERE id = $id
