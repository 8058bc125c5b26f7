CREATE TABLE accounts (
    name  text PRIMARY KEY,
    cents bigint NOT NULL DEFAULT 0
);

CREATE TABLE entries (
    id      text PRIMARY KEY,
    account text NOT NULL REFERENCES accounts,
    cents   bigint NOT NULL
);
