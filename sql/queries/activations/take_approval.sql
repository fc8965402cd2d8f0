-- Returns and deletes a license's stored approval, which holds the URL where the customer must approve an activation.
-- The URL may contain the license key, so it is stored only until one request has read it.
UPDATE entitled.activations taken SET approval = NULL
FROM (SELECT approval FROM entitled.activations WHERE license = $license AND approval IS NOT NULL FOR UPDATE) kept
WHERE taken.license = $license
RETURNING kept.approval
