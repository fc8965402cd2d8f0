SELECT * FROM entitled.states_of($1)
