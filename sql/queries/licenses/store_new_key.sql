SELECT entitled.store_new_key($license, $generation, $accepted)
