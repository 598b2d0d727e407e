PRAGMA application_id = 1346586711;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE counters (
        tree BLOB NOT NULL, name TEXT NOT NULL, value INTEGER NOT NULL, seen_at REAL NOT NULL,
        PRIMARY KEY (tree, name)
    );
INSERT INTO "counters" VALUES(X'2F74','failed',1,1.79820481890314292912e+09);
CREATE TABLE files (
        path BLOB PRIMARY KEY, stamp TEXT NOT NULL, hash TEXT NOT NULL, seen_at REAL NOT NULL
    ) WITHOUT ROWID;
CREATE TABLE history (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, path BLOB NOT NULL, event TEXT NOT NULL,
        detail BLOB NOT NULL
    );
INSERT INTO "history" VALUES(1,1.79820481890247654919e+09,X'2F742F612E706368','stale',X'706F69736F6E65642D63616368652C20627265616B733A2074686520636F6D70696C657220636163686520736572766564206120504348207468617420776173206275696C742066726F6D206F7468657220696E707574733B202F742F612E696E63202867656E657261746564293A206D6163726F20776173206023646566696E65204C494D495420544F50602C206E6F77206023646566696E65204C494D4954204C4F5760');
INSERT INTO "history" VALUES(2,1.79820481890247654919e+09,X'2F742F612E706368','incident-opened',X'696E636964656E742031');
INSERT INTO "history" VALUES(3,1.79820481890314292912e+09,X'2F742F612E706368','repair',X'6661696C65643A2074686520636163686520697320726561642D6F6E6C79');
CREATE TABLE incidents (
        id INTEGER PRIMARY KEY AUTOINCREMENT, builder BLOB NOT NULL, tree BLOB NOT NULL,
        pch BLOB NOT NULL, cause TEXT NOT NULL, impact TEXT NOT NULL, proven_by TEXT,
        opened_at REAL NOT NULL, occurrence INTEGER NOT NULL, closed_at REAL, seen_at REAL NOT NULL
    );
INSERT INTO "incidents" VALUES(1,X'62',X'2F74',X'2F742F612E706368','poisoned-cache','breaks','content',1.79820481890247654919e+09,1,NULL,1.79820481890247654919e+09);
CREATE TABLE pairs (
        pch_hash TEXT NOT NULL, inputs_hash TEXT NOT NULL, input_hashes BLOB NOT NULL,
        bad INTEGER NOT NULL, deep TEXT, deep_at REAL, seen_at REAL NOT NULL,
        PRIMARY KEY (pch_hash, inputs_hash)
    );
INSERT INTO "pairs" VALUES('1','2',X'2222222222222222',1,'["differs", null, true, [["/t/a.inc", "macro", "#define LIMIT TOP", "#define LIMIT LOW", true, true, false, false]]]',1.79820481890247654919e+09,1.79820481890247654919e+09);
CREATE TABLE pchs (
        path BLOB PRIMARY KEY, tree BLOB NOT NULL, builder BLOB NOT NULL, report TEXT NOT NULL,
        since REAL NOT NULL, seen_at REAL NOT NULL
    );
INSERT INTO "pchs" VALUES(X'2F742F612E706368',X'2F74',X'62','{"path": "/t/a.pch", "tree": "/t", "compiler": "clang", "verdict": "stale", "reason": "the compiler cache served a PCH that was built from other inputs", "cause": "poisoned-cache", "impact": "breaks", "evidence": "content", "fix": "pchwatch invalidate /t --pch /t/a.pch", "mismatches": [{"input": "/t/a.inc", "generated": true, "field": "macro", "recorded": "#define LIMIT TOP", "actual": "#define LIMIT LOW"}]}',1.79820481890247654919e+09,1.79820481890247654919e+09);
CREATE UNIQUE INDEX open_incidents ON incidents (pch) WHERE closed_at IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('incidents',1);
COMMIT;
