SELECT result FROM entitled.marks WHERE id = $id
