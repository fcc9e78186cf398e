-- A notebook that stands for another protocol's sandbox or kernel names that front, and ends by itself at `ends_at`.
-- Both are null for any other notebook.
ALTER TABLE notebooks ADD COLUMN front TEXT;
ALTER TABLE notebooks ADD COLUMN ends_at BIGINT;
CREATE INDEX leases_by_tenant ON notebooks (tenant, front, seq) WHERE ends_at IS NOT NULL AND is_ended = 0;
CREATE INDEX leases_by_end ON notebooks (ends_at) WHERE ends_at IS NOT NULL AND is_ended = 0;
