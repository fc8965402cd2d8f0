SELECT entitled.last_given($license)
