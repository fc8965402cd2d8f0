UPDATE entitled.marks SET result = $result WHERE id = $id
