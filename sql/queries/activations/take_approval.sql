-- The address of an approval may hold the key, so it is kept only until one request has taken it.
UPDATE entitled.activations taken SET approval = NULL
FROM (SELECT approval FROM entitled.activations WHERE license = $license AND approval IS NOT NULL FOR UPDATE) kept
WHERE taken.license = $license
RETURNING kept.approval
