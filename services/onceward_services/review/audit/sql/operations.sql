SELECT capability_id, operation_id, state, effect, revision FROM operations
