DELETE FROM entitled.marks WHERE id = $id
