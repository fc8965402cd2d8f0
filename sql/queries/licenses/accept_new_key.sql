SELECT entitled.accept_new_key($license, $generation)
