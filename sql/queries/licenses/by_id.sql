SELECT * FROM entitled.states_of($licenses)
