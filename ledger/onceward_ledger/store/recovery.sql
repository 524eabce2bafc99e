-- Whoever confirmed first closed it. Else the last that may still have an effect holds it: an
-- earlier one was ruled out, in an event that was lost.
-- name: rebuild_fences
INSERT INTO fences
SELECT DISTINCT ON (fence)
    fence,
    CASE WHEN effect <> 'ruled_out' THEN capability_id END,
    CASE WHEN effect <> 'ruled_out' THEN operation_id END,
    effect = 'confirmed'
FROM operations
WHERE fence IS NOT NULL
ORDER BY fence, effect = 'confirmed' DESC, effect = 'unknown' DESC,
    CASE WHEN effect = 'confirmed' THEN entered_at END, entered_at DESC NULLS LAST, recorded_at DESC
ON CONFLICT (fence) DO UPDATE
SET capability_id = excluded.capability_id, operation_id = excluded.operation_id,
    closed = excluded.closed
WHERE NOT fences.closed AND fences IS DISTINCT FROM excluded;

-- name: load_all_allowances
SELECT json_agg(allowances) FROM allowances;

-- Reading the topics takes its time, and no writer is waiting: they all refuse this database.
-- name: be_patient
SET LOCAL idle_in_transaction_session_timeout = 0;
