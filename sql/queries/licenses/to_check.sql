SELECT * FROM entitled.read_to_check($licenses)
