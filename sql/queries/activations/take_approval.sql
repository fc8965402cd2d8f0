-- Returns a license's approval and deletes the stored copy. The approval's URL may contain the license key, so the URL
-- is kept only until one request has taken it.
UPDATE entitled.activations taken SET approval = NULL
FROM (SELECT approval FROM entitled.activations WHERE license = $license AND approval IS NOT NULL FOR UPDATE) kept
WHERE taken.license = $license
RETURNING kept.approval
