DELETE FROM entitled.periods
