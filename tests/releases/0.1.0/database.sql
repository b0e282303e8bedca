BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE deliveries (
	job_id VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	url VARCHAR NOT NULL, 
	body VARCHAR NOT NULL, 
	attempts INTEGER NOT NULL, 
	due_epoch DOUBLE NOT NULL, 
	CONSTRAINT pk_deliveries PRIMARY KEY (job_id)
);
CREATE TABLE events (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	tenant VARCHAR NOT NULL, 
	job_id VARCHAR NOT NULL, 
	attempt INTEGER NOT NULL, 
	progress JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT fk_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "events" VALUES(1,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:23.573889');
INSERT INTO "events" VALUES(2,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 15:36:23.594639');
INSERT INTO "events" VALUES(3,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "size", "message": ""}','2026-12-25 15:36:23.614537');
INSERT INTO "events" VALUES(4,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 15:36:23.638320');
INSERT INTO "events" VALUES(5,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "baseline", "message": ""}','2026-12-25 15:36:23.654985');
INSERT INTO "events" VALUES(6,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations."}','2026-12-25 15:36:25.881588');
INSERT INTO "events" VALUES(7,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "simplify", "message": ""}','2026-12-25 15:36:25.928513');
INSERT INTO "events" VALUES(8,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "simplify", "message": "It found nothing to fold, merge or drop."}','2026-12-25 15:36:25.941790');
INSERT INTO "events" VALUES(9,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "chunk", "message": ""}','2026-12-25 15:36:25.959580');
INSERT INTO "events" VALUES(10,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "chunk", "message": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved."}','2026-12-25 15:36:25.966327');
INSERT INTO "events" VALUES(11,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "fuse", "message": ""}','2026-12-25 15:36:25.977856');
INSERT INTO "events" VALUES(12,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "fuse", "message": "Joined 0 nodes into 0 kernels, for a planned peak of 16 B. No edge between kernels was worth recomputing."}','2026-12-25 15:36:25.995858');
INSERT INTO "events" VALUES(13,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "order", "message": ""}','2026-12-25 15:36:26.006834');
INSERT INTO "events" VALUES(14,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "order", "message": "No order tried packs smaller than the listed one."}','2026-12-25 15:36:26.025361');
INSERT INTO "events" VALUES(15,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "recompute", "message": ""}','2026-12-25 15:36:26.033374');
INSERT INTO "events" VALUES(16,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "recompute", "message": "The best so far peaks at 16 bytes, for 0.00% more cost."}','2026-12-25 15:36:26.062281');
INSERT INTO "events" VALUES(17,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "recompute", "message": "Found nothing to recompute that lowers the peak within the overhead allowed."}','2026-12-25 15:36:26.083225');
INSERT INTO "events" VALUES(18,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "pack", "message": ""}','2026-12-25 15:36:26.094056');
INSERT INTO "events" VALUES(19,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-25 15:36:26.110576');
INSERT INTO "events" VALUES(20,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "validate", "message": ""}','2026-12-25 15:36:26.150884');
INSERT INTO "events" VALUES(21,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 15:36:26.158582');
INSERT INTO "events" VALUES(22,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "replay", "message": ""}','2026-12-25 15:36:26.178250');
INSERT INTO "events" VALUES(23,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "replay", "message": "Ran 2 steps on tagged bytes: every read finds its value."}','2026-12-25 15:36:26.214641');
INSERT INTO "events" VALUES(24,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "verify", "message": ""}','2026-12-25 15:36:26.229064');
INSERT INTO "events" VALUES(25,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "verify", "message": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers."}','2026-12-25 15:36:28.577839');
INSERT INTO "events" VALUES(26,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "save", "message": ""}','2026-12-25 15:36:28.624597');
INSERT INTO "events" VALUES(27,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged."}','2026-12-25 15:36:28.656956');
INSERT INTO "events" VALUES(28,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "write", "message": ""}','2026-12-25 15:36:28.671047');
INSERT INTO "events" VALUES(29,'vision','4b30d2127f564f8888170e92bc3727eb',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 15:36:28.698744');
INSERT INTO "events" VALUES(30,'vision','7e40d67386fd4268b09d46bd896e7c2e',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:29.327619');
INSERT INTO "events" VALUES(31,'vision','7e40d67386fd4268b09d46bd896e7c2e',1,'{"stage": "plan", "message": ""}','2026-12-25 15:36:29.369163');
INSERT INTO "events" VALUES(32,'vision','7e40d67386fd4268b09d46bd896e7c2e',1,'{"stage": "run", "message": ""}','2026-12-25 15:36:29.591629');
INSERT INTO "events" VALUES(33,'vision','fe440fa6b52940ffab8fd80c16e187df',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:29.886893');
INSERT INTO "events" VALUES(34,'vision','fe440fa6b52940ffab8fd80c16e187df',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 15:36:29.927602');
INSERT INTO "events" VALUES(35,'vision','fe440fa6b52940ffab8fd80c16e187df',1,'{"stage": "size", "message": ""}','2026-12-25 15:36:29.957931');
INSERT INTO "events" VALUES(36,'vision','fe440fa6b52940ffab8fd80c16e187df',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 15:36:29.987185');
INSERT INTO "events" VALUES(37,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:30.319832');
INSERT INTO "events" VALUES(38,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 15:36:30.340766');
INSERT INTO "events" VALUES(39,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "size", "message": ""}','2026-12-25 15:36:30.368527');
INSERT INTO "events" VALUES(40,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 15:36:30.396558');
INSERT INTO "events" VALUES(41,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "baseline", "message": ""}','2026-12-25 15:36:30.414256');
INSERT INTO "events" VALUES(42,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations."}','2026-12-25 15:36:32.724189');
INSERT INTO "events" VALUES(43,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "simplify", "message": ""}','2026-12-25 15:36:32.746736');
INSERT INTO "events" VALUES(44,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "simplify", "message": "It found nothing to fold, merge or drop."}','2026-12-25 15:36:32.771102');
INSERT INTO "events" VALUES(45,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "chunk", "message": ""}','2026-12-25 15:36:32.797936');
INSERT INTO "events" VALUES(46,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "chunk", "message": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved."}','2026-12-25 15:36:32.812645');
INSERT INTO "events" VALUES(47,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "measure", "message": ""}','2026-12-25 15:36:32.821888');
INSERT INTO "events" VALUES(48,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "measure", "message": "Measured 0 rewrites. None was better."}','2026-12-25 15:36:32.850466');
INSERT INTO "events" VALUES(49,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "pin", "message": ""}','2026-12-25 15:36:32.886116');
INSERT INTO "events" VALUES(50,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "pin", "message": "Found 0 schedules to beat onnxruntime''s own."}','2026-12-25 15:36:32.901279');
INSERT INTO "events" VALUES(51,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "order", "message": ""}','2026-12-25 15:36:32.944807');
INSERT INTO "events" VALUES(52,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "order", "message": "No order tried has a lower peak than the listed one."}','2026-12-25 15:36:32.991893');
INSERT INTO "events" VALUES(53,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "pack", "message": ""}','2026-12-25 15:36:33.010698');
INSERT INTO "events" VALUES(54,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-25 15:36:33.037854');
INSERT INTO "events" VALUES(55,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "validate", "message": ""}','2026-12-25 15:36:33.050128');
INSERT INTO "events" VALUES(56,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 15:36:33.066580');
INSERT INTO "events" VALUES(57,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "save", "message": ""}','2026-12-25 15:36:33.079186');
INSERT INTO "events" VALUES(58,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged."}','2026-12-25 15:36:33.095740');
INSERT INTO "events" VALUES(59,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "write", "message": ""}','2026-12-25 15:36:33.112383');
INSERT INTO "events" VALUES(60,'vision','fc48ef3b525b4970951920223985c2a4',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 15:36:33.124085');
INSERT INTO "events" VALUES(61,'vision','fe52e8661dbc427c96d65a27e3f27450',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:33.555766');
INSERT INTO "events" VALUES(62,'vision','fe52e8661dbc427c96d65a27e3f27450',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 15:36:33.581878');
INSERT INTO "events" VALUES(63,'vision','bdb6c80a4d5440c6964f3c5f7a13ddb6',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:33.968017');
INSERT INTO "events" VALUES(64,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "read", "message": ""}','2026-12-25 15:36:34.409942');
INSERT INTO "events" VALUES(65,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "read", "message": "The file is a buffer list."}','2026-12-25 15:36:34.447687');
INSERT INTO "events" VALUES(66,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "baseline", "message": ""}','2026-12-25 15:36:34.467052');
INSERT INTO "events" VALUES(67,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "baseline", "message": "A pool needs 96 B for 3 buffers."}','2026-12-25 15:36:34.500086');
INSERT INTO "events" VALUES(68,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "pack", "message": ""}','2026-12-25 15:36:34.529758');
INSERT INTO "events" VALUES(69,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "pack", "message": "Packed 3 buffers into 96 B, which is the least possible."}','2026-12-25 15:36:34.547019');
INSERT INTO "events" VALUES(70,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "validate", "message": ""}','2026-12-25 15:36:34.570929');
INSERT INTO "events" VALUES(71,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 15:36:34.597855');
INSERT INTO "events" VALUES(72,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "write", "message": ""}','2026-12-25 15:36:34.619083');
INSERT INTO "events" VALUES(73,'vision','87e4c714bbb14b588a5e2e29c3032dcb',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 15:36:34.671151');
CREATE TABLE jobs (
	position INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	type VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	graph_id VARCHAR NOT NULL, 
	graph_name VARCHAR NOT NULL, 
	source_job_id VARCHAR, 
	inputs_id VARCHAR, 
	device VARCHAR DEFAULT 'cpu' NOT NULL, 
	options JSON NOT NULL, 
	labels JSON NOT NULL, 
	webhook VARCHAR, 
	delivery JSON, 
	idempotency_key VARCHAR, 
	request_hash VARCHAR, 
	cache_key VARCHAR, 
	cached BOOLEAN NOT NULL, 
	attempt INTEGER NOT NULL, 
	crashes INTEGER NOT NULL, 
	lease_expires_epoch DOUBLE, 
	progress JSON, 
	result_id VARCHAR, 
	error JSON, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	finished_at DATETIME, 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT fk_jobs_result_id FOREIGN KEY(result_id) REFERENCES results (id)
);
INSERT INTO "jobs" VALUES(1,'4b30d2127f564f8888170e92bc3727eb','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 1.0, "target": "arena", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'c19eaf0355c40503cba0c45cc87481cde3b77a764727c03a220b6659f642c4f5',0,1,0,NULL,NULL,'28cd6046815a4931bdb5a4a716dec420',NULL,'2026-12-25 15:36:00.697364','2026-12-25 15:36:23.411100','2026-12-25 15:36:28.801684');
INSERT INTO "jobs" VALUES(2,'7e40d67386fd4268b09d46bd896e7c2e','vision','run','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin','4b30d2127f564f8888170e92bc3727eb','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','cpu','{"device": "cpu", "loop_size": 1, "feed_back": {}, "check": false, "seed": 0}','{}',NULL,NULL,NULL,NULL,'95457d268cb610a434d592b10bd51b5c036b430b5d5d0e1c24a62ac636e769ba',0,1,0,NULL,NULL,'d599c98ba8784f1d841d2d0f18acb970',NULL,'2026-12-25 15:36:29.132920','2026-12-25 15:36:29.195915','2026-12-25 15:36:29.647064');
INSERT INTO "jobs" VALUES(3,'fe440fa6b52940ffab8fd80c16e187df','vision','inspect','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'60b34cedd3bc332a707dad173b86be632a328fb610d4bbefe897ed090f3fe16f',0,1,0,NULL,NULL,'9562d3d035b3457797351dcdc330ca96',NULL,'2026-12-25 15:36:29.757891','2026-12-25 15:36:29.812495','2026-12-25 15:36:30.033818');
INSERT INTO "jobs" VALUES(4,'fc48ef3b525b4970951920223985c2a4','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": "50%", "max_overhead": null, "time_limit": 1.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'1a7ae65650bcbab5f8445aa8f478ecc557d93bd91d594c054880d81eeeda8bad',0,1,0,NULL,NULL,'9661d5b0b0ac40c791656d81bd85a9e8',NULL,'2026-12-25 15:36:30.138399','2026-12-25 15:36:30.183250','2026-12-25 15:36:33.175696');
INSERT INTO "jobs" VALUES(5,'fe52e8661dbc427c96d65a27e3f27450','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": true, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'783d4375f2d8bdc998ef5010c73b5ae85b4f5cf9ea541713cc46a93eb72acb57',0,1,0,NULL,NULL,'0f1ecb8a2e634458b02c8f211a1899a9',NULL,'2026-12-25 15:36:33.398243','2026-12-25 15:36:33.453115','2026-12-25 15:36:33.633687');
INSERT INTO "jobs" VALUES(6,'bdb6c80a4d5440c6964f3c5f7a13ddb6','vision','optimize','failed','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'c298be6fd99ba185fc165152f2e6c191273134559479fcdb2956a7fc4e738603',0,1,0,NULL,NULL,NULL,'{"type": "urn:lowtide:bad-input", "title": "Bad input", "status": 422, "detail": "The file is text that starts with ''no graph''. It is not JSON, and has no header with the columns id, lower, upper and size. Send an ONNX model, a cost graph (JSON) or a buffer list (CSV)."}','2026-12-25 15:36:33.811286','2026-12-25 15:36:33.855055','2026-12-25 15:36:34.015860');
INSERT INTO "jobs" VALUES(7,'87e4c714bbb14b588a5e2e29c3032dcb','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17',0,1,0,NULL,NULL,'964de2e10f15471e83d046c069dc2057',NULL,'2026-12-25 15:36:34.217952','2026-12-25 15:36:34.283707','2026-12-25 15:36:34.738502');
INSERT INTO "jobs" VALUES(8,'28df2de4271e41678f05641718668d50','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{"team": "a"}','http://127.0.0.1:37681/204','{"id": "msg_28df2de4271e41678f05641718668d50", "status": "delivered", "attempts": 1, "error": null, "next_attempt_at": null}',NULL,NULL,'fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17',1,0,0,NULL,NULL,'964de2e10f15471e83d046c069dc2057',NULL,'2026-12-25 15:36:34.851718',NULL,'2026-12-25 15:36:34.851718');
INSERT INTO "jobs" VALUES(9,'57fe28843a204aed91098d2d4abb1b03','vision','evaluate','succeeded','57fe28843a204aed91098d2d4abb1b03','session dc5334632ef84945a6a4441217285022',NULL,NULL,'cpu','{"record": false, "fetch": ["y"]}','{}',NULL,NULL,NULL,NULL,NULL,0,1,0,NULL,NULL,'b22fd11059014f78a02a75220f8ee029',NULL,'2026-12-25 15:36:35.380637','2026-12-25 15:36:35.435996','2026-12-25 15:36:35.850986');
INSERT INTO "jobs" VALUES(10,'d292c046169549a9a89c786df1cfc2cf','vision','optimize','queued','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,'queued','218d99fe394f7208078fd298377c313dafa041b74e9daaea44c2947413fd77c4','8f0212966a9164d9dbaac0f332ad4428f4603ff041730644d1788795dbcfca06',0,0,0,NULL,NULL,NULL,NULL,'2026-12-25 15:36:40.354088',NULL,NULL);
CREATE TABLE keys (
	id VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	tenant VARCHAR, 
	operator BOOLEAN NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	CONSTRAINT pk_keys PRIMARY KEY (id), 
	CONSTRAINT uq_keys_digest UNIQUE (digest)
);
INSERT INTO "keys" VALUES('000000000000','24293ecbe28a1384e8081a4c3c1b3a6c982c7ab39876bd67098decb9f3e6df55','vision',0,'2026-12-25 15:35:42.028136',NULL);
CREATE TABLE labels (
	position BIGINT NOT NULL, 
	name VARCHAR NOT NULL, 
	value VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_labels PRIMARY KEY (position, name), 
	CONSTRAINT fk_labels_position FOREIGN KEY(position) REFERENCES jobs (position) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES(8,'team','a','vision','2026-12-25 15:36:34.851718');
CREATE TABLE locks (
	tenant VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	taken_epoch DOUBLE NOT NULL, 
	CONSTRAINT pk_locks PRIMARY KEY (tenant, name)
);
INSERT INTO "locks" VALUES('vision','storage',1.79821300031001281736e+09);
INSERT INTO "locks" VALUES('vision','queue',1.79821300038001823419e+09);
INSERT INTO "locks" VALUES('vision','cpu',1.79821299543701553346e+09);
INSERT INTO "locks" VALUES('vision','sessions',1.79821299524099969865e+09);
CREATE TABLE loose_blobs (
	"key" VARCHAR NOT NULL, 
	doomed BOOLEAN NOT NULL, 
	touched_at DATETIME NOT NULL, 
	CONSTRAINT pk_loose_blobs PRIMARY KEY ("key")
);
CREATE TABLE plans (
	tenant VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	entry BLOB NOT NULL, 
	used_at DATETIME NOT NULL, 
	CONSTRAINT pk_plans PRIMARY KEY (tenant, "key")
);
INSERT INTO "plans" VALUES('vision','f4a36b0b22e6577a0ea73dc24f05ab9c20bab0d38ea2dd2da29c2c62c1619517',X'636163313532363862393231633238663535666532656332323739643437376235633037356131653962656161623235373231656362646132386134303464340A7B2276657273696F6E223A312C226B6579223A2266346133366230623232653635373761306561373364633234663035616239633230626162306433386561326464326461323963326336326331363139353137222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A6E756C6C2C2266757365223A6E756C6C2C226F72646572223A5B302C315D2C227265636F6D70757465223A5B302C315D2C227061636B223A7B226F666673657473223A5B302C36345D2C226C656173745F6279746573223A36387D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D2C226C6F73657273223A7B2272656C65617365223A224974206E65656473207461726765743D6F6E6E7872756E74696D652C206265636175736520697420776F726B73206F6E206F6E6E7872756E74696D65277320616C6C6F6361746F722E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2266757365223A22497420666F756E64206E6F20636861696E20746F206A6F696E20616E64206E6F206564676520746F207265636F6D707574652E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A31362C226172656E615F6279746573223A36382C226F76657268656164223A302E307D7D','2026-12-25 15:36:28.711955');
INSERT INTO "plans" VALUES('vision','0ee85ca7dd75d25e786806941f7e5c2428f28790ce404750d4f9e6dd375b16d8',X'333163303737326366373639663762306530313630356234346461653238626466373534376136376334333534313839656430386530653534396332356462370A7B2276657273696F6E223A312C226B6579223A2230656538356361376464373564323565373836383036393431663765356332343238663238373930636534303437353064346639653664643337356231366438222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A7B227265666572656E63655F776F6E223A747275652C2272656C65617365223A6E756C6C2C22666974735F627564676574223A66616C73652C22736D616C6C5F6F76657268656164223A302E307D2C2266757365223A6E756C6C2C226F72646572223A5B302C315D2C227265636F6D70757465223A5B5D2C227061636B223A7B226F666673657473223A5B302C36345D2C226C656173745F6279746573223A36387D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B7B2261637469766174696F6E5F6279746573223A3336383634302C226F76657268656164223A302E302C227665726966696564223A747275657D5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D2C226C6F73657273223A7B2266757365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D652072756E732061206B65726E656C2773206E6F646573206F6E65206279206F6E652E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2272656C65617365223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C227265636F6D70757465223A224E6F207265636F6D7075746174696F6E207361766564206D656D6F727920696E206F6E6E7872756E74696D652E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A31362C226172656E615F6279746573223A36382C226F76657268656164223A302E307D7D','2026-12-25 15:36:33.131859');
INSERT INTO "plans" VALUES('vision','411a957e609f110a85f7abf2e6ac8c2ab2b71acd8fe1e1bbc86161729dd3c790',X'666234353037363365366166653633646433383265623464353238663239366630333330636661653038366165306130396466663661313134623039303565340A7B2276657273696F6E223A312C226B6579223A2234313161393537653630396631313061383566376162663265366163386332616232623731616364386665316531626263383631363137323964643363373930222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A6E756C6C2C2266757365223A6E756C6C2C226F72646572223A5B5D2C227265636F6D70757465223A5B5D2C227061636B223A7B226F666673657473223A5B302C36342C305D2C226C656173745F6279746573223A39367D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A39367D7D2C226C6F73657273223A7B2273696D706C696679223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226368756E6B223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2266757365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2272656C65617365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226F72646572223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E222C227265636F6D70757465223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A39362C226172656E615F6279746573223A39362C226F76657268656164223A302E307D7D','2026-12-25 15:36:34.680541');
CREATE TABLE results (
	id VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	cache_key VARCHAR, 
	seal VARCHAR NOT NULL, 
	document JSON NOT NULL, 
	artifacts JSON NOT NULL, 
	size_bytes BIGINT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_results PRIMARY KEY (id)
);
INSERT INTO "results" VALUES('28cd6046815a4931bdb5a4a716dec420','vision','c19eaf0355c40503cba0c45cc87481cde3b77a764727c03a220b6659f642c4f5','467eafbc3649f7fe122e41152ccebd0a010b91a23906a37139411ae330e944ee','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 368640, "process_bytes": 59924480, "latency_seconds": 5.1054999999966544e-05}, "after": {"activation_bytes": 372736, "process_bytes": 60018688, "latency_seconds": 6.067218856741157e-05}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 1}, "verification": {"status": "passed", "max_error": 0.0, "method": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "strategy": {"applied": ["order", "recompute", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "simplify", "reason": "It found nothing to fold, merge or drop."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It found no chain to join and no edge to recompute."}, {"name": "release", "reason": "It needs target=onnxruntime, because it works on onnxruntime''s allocator."}, {"name": "in_place", "reason": "No elementwise node is the last to read an input."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0275, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0321, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 2.2484, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.0019, "summary": "It found nothing to fold, merge or drop.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.0149, "summary": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "fuse", "seconds": 0.0213, "summary": "Joined 0 nodes into 0 kernels, for a planned peak of 16 B. No edge between kernels was worth recomputing.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "order", "seconds": 0.0138, "summary": "No order tried packs smaller than the listed one.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "recompute", "seconds": 0.0595, "summary": "Found nothing to recompute that lowers the peak within the overhead allowed.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0145, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0007, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "replay", "seconds": 0.0006, "summary": "Ran 2 steps on tagged bytes: every read finds its value.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "verify", "seconds": 2.4873, "summary": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.0015, "summary": "Wrote the model with its nodes unchanged.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0014, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["Little more can be gained. The floor is the model''s output, file and /sum/0, at 16 B: it must exist whole. To go lower, export a model that returns less."]}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',57568,'2026-12-25 15:36:28.794346');
INSERT INTO "results" VALUES('d599c98ba8784f1d841d2d0f18acb970','vision','95457d268cb610a434d592b10bd51b5c036b430b5d5d0e1c24a62ac636e769ba','6ccb3911375b7b2aa0fc3f895f603e2eb99d4a2088f30774fe7c0b2bd3b1fdf5','{"version": 1, "device": "cpu", "arena_bytes": 68, "scratch_bytes": 4194304, "scratch_peak_bytes": 68, "steps": 1, "seconds": 0.0010283999999955995, "outside_arena": [], "fallback_operators": [], "scalars": {"/sum/0": [12.0]}, "warnings": []}','["outputs.npz"]',522,'2026-12-25 15:36:29.646448');
INSERT INTO "results" VALUES('9562d3d035b3457797351dcdc330ca96','vision','60b34cedd3bc332a707dad173b86be632a328fb610d4bbefe897ed090f3fe16f','4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "steps": 2, "buffers": 2, "weight_bytes": 0, "peak_bytes": 16, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "floor_bytes": 16, "floor_node": "ReduceSum_0", "profile_bytes": [12, 16], "warnings": []}','[]',0,'2026-12-25 15:36:30.032986');
INSERT INTO "results" VALUES('9661d5b0b0ac40c791656d81bd85a9e8','vision','1a7ae65650bcbab5f8445aa8f478ecc557d93bd91d594c054880d81eeeda8bad','826ba0ad12e0eae3d21eb81b9a9653276f2e06978410389189e9af34864792e3','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": 184320, "budget_met": false, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 368640, "process_bytes": 59895808, "latency_seconds": 4.7358999999969065e-05}, "after": {"activation_bytes": 368640, "process_bytes": 59895808, "latency_seconds": 4.7358999999969065e-05}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 1}, "verification": {"status": "passed", "max_error": 0.0, "method": "The model is the reference itself, and ran in onnxruntime.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [{"activation_bytes": 368640, "overhead": 0.0, "verified": true}], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "strategy": {"applied": ["order", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "simplify", "reason": "It found nothing to fold, merge or drop."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "release", "reason": "It saved no memory within the overhead allowed."}, {"name": "recompute", "reason": "No recomputation saved memory in onnxruntime."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0411, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0374, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 2.3344, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.0137, "summary": "It found nothing to fold, merge or drop.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.0181, "summary": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "measure", "seconds": 0.0111, "summary": "Measured 0 rewrites. None was better.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pin", "seconds": 0.0044, "summary": "Found 0 schedules to beat onnxruntime''s own.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "order", "seconds": 0.008, "summary": "No order tried has a lower peak than the listed one.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0164, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0006, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.0156, "summary": "Wrote the model with its nodes unchanged.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0011, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["The budget of 180 KiB was not met. The floor is what onnxruntime itself takes for a run: the model''s tensors need only 16 B."]}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',56454,'2026-12-25 15:36:33.170476');
INSERT INTO "results" VALUES('0f1ecb8a2e634458b02c8f211a1899a9','vision','783d4375f2d8bdc998ef5010c73b5ae85b4f5cf9ea541713cc46a93eb72acb57','a96c1984ba22429947f32a24077a6eec085ce0fcd56144a46f3028dd6453775d','{"version": 1, "dry_run": true, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_met": null, "strategy": {"applied": ["simplify", "chunk", "release", "order", "recompute", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "warnings": []}','["result.json"]',1165,'2026-12-25 15:36:33.632881');
INSERT INTO "results" VALUES('964de2e10f15471e83d046c069dc2057','vision','fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17','58b1ed5fc6286a7440cb46f21e11639541e63c4b8b2c731b935c269eba733455','{"version": 1, "kind": "buffers", "graph_hash": "44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}, "after": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}}, "measured": null, "verification": {"status": "passed", "max_error": null, "method": "The arena was checked for overlaps.", "reason": null}, "peak": {"step": 1, "node": null, "op": null, "live_bytes": 96, "values": [{"name": "a", "size_bytes": 64}, {"name": "b", "size_bytes": 32}], "summary": "The planned peak is at step 1: 96 B in 2 values. The largest is a, at 64 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 96}, "frontier": [], "measured_frontier": [], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 1, "in_place": 0, "largest": [{"heir": "c", "previous": "a", "size_bytes": 64, "in_place": false}]}, "split": null, "strategy": {"applied": ["pack"], "disabled": [{"name": "gradient", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "accumulate", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "precision", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "simplify", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "chunk", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "fuse", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "release", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "order", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "recompute", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "in_place", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It needs an ONNX model, and this is a buffer list."}]}, "stages": [{"name": "read", "seconds": 0.0281, "summary": "The file is a buffer list.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.0013, "summary": "A pool needs 96 B for 3 buffers.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0096, "summary": "Packed 3 buffers into 96 B, which is the least possible.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0008, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0016, "summary": "Wrote the plan.", "peak_bytes": 96, "peak_change_bytes": 0}], "plan_reused": false, "warnings": []}','["plan.csv", "plan.json", "report.html", "result.json"]',49283,'2026-12-25 15:36:34.737689');
INSERT INTO "results" VALUES('b22fd11059014f78a02a75220f8ee029','vision',NULL,'0a019f283e275b826a1a4949f416d4e907aa55b6aca60c44209a3ccfe76a3a96','{"version": 1, "ran": ["n", "y"], "names": ["x", "w", "n", "y"], "values": {"y": {"dtype": "float32", "shape": [1, 1], "version": 1, "data": [[-5.0]]}}}','["values.npz"]',260,'2026-12-25 15:36:35.850419');
CREATE TABLE sessions (
	id VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	version INTEGER NOT NULL, 
	log JSON NOT NULL, 
	memo_key VARCHAR, 
	size_bytes BIGINT NOT NULL, 
	job_id VARCHAR, 
	call JSON, 
	created_at DATETIME NOT NULL, 
	expires_at DATETIME NOT NULL, 
	CONSTRAINT pk_sessions PRIMARY KEY (id)
);
INSERT INTO "sessions" VALUES('dc5334632ef84945a6a4441217285022','vision',1,'{"format": 1, "seed": 0, "opset": 21, "nodes": [{"name": "x", "op": "variable", "inputs": [], "attributes": {}, "outputs": 1, "named": true, "kept": true, "version": 1, "content": "2a9ed773809c4c089e5c21d63c37e16d5a63e0e37ffaffb940e9566cfc92f4c1.0"}, {"name": "w", "op": "constant", "inputs": [], "attributes": {}, "outputs": 1, "named": true, "kept": true, "version": 1, "content": "c7d97316939707020997c2b365933e60fbaf4ed1280b5031b0f3d099da11f9f7.0"}, {"name": "n", "op": "Neg", "inputs": ["w"], "attributes": {}, "outputs": 1, "named": true, "kept": true, "version": 1, "content": "bbc944a06ded546a1835493d88c7e8fa4e2064295a87d01e62af0944af8c784c.0"}, {"name": "y", "op": "MatMul", "inputs": ["x", "n"], "attributes": {}, "outputs": 1, "named": true, "kept": true, "version": 1, "content": "7c7e42feb997121584a52e12fba96c5a20d310ad0c9bcf93e17a1224cdadf831.0"}], "aliases": {}}','vision/sessions/52c7cc07fe2c4832ba1527f7355183c0',2304,'57fe28843a204aed91098d2d4abb1b03',NULL,'2026-12-25 15:36:35.244007','2058-09-02 17:23:15.825215');
CREATE TABLE tallies (
	name VARCHAR NOT NULL, 
	labels VARCHAR NOT NULL, 
	total DOUBLE NOT NULL, 
	CONSTRAINT pk_tallies PRIMARY KEY (name, labels)
);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "sum"]',9.17424291999850538559e-01);
INSERT INTO "tallies" VALUES('lowtide_requests','["upload_tensors", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["plan"]',0.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["succeeded"]',8.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "2.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "sum"]',4.5841);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "sum"]',0.033);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "sum"]',0.0213);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "sum"]',0.0218);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "sum"]',0.0405);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "0.1"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "sum"]',0.0967);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "sum"]',0.0595);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "sum"]',0.0006);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "sum"]',0.0171);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "sum"]',1.56000000000000010186e-02);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "sum"]',0.0695);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "sum"]',0.0021);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["verify", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["verify", "sum"]',2.4873);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "sum"]',0.0041);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "60.0"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "sum"]',3.01577904319983645118e+01);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["result"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "sum"]',4.71051007699861656874e+00);
INSERT INTO "tallies" VALUES('lowtide_requests','["submit_job", "200"]',5.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["measure", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["measure", "sum"]',0.0111);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pin", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pin", "sum"]',0.0044);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_job_failures','["bad-input"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["failed"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "0.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "10.0"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "sum"]',1.61421554999833460897e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "0.025"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "sum"]',0.0865596200019354);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["create_session", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_job", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "sum"]',6.64821407000999897718e-01);
INSERT INTO "tallies" VALUES('lowtide_requests','["evaluate_in_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "202"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "0.1"]',16.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "sum"]',6.90228448002017103135e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "sum"]',3.16702310010441578924e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "sum"]',1.41342297998562571592e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "sum"]',3.02494050010864157229e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "sum"]',7.03075118999549886211e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "sum"]',3.25070910002978052943e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "sum"]',1.92965590013045584782e-02);
INSERT INTO "tallies" VALUES('lowtide_requests','["download_artifact", "200"]',21.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_webhook_secret", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_graphs", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_jobs", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_sessions", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_tensors", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "0.025"]',5.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "0.1"]',9.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "sum"]',0.488564782002868);
INSERT INTO "tallies" VALUES('lowtide_requests','["stream_events", "200"]',9.0);
CREATE TABLE uploads (
	tenant VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	id VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	size_bytes BIGINT NOT NULL, 
	blob_key VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	sent_at DATETIME NOT NULL, 
	CONSTRAINT pk_uploads PRIMARY KEY (tenant, kind, id)
);
INSERT INTO "uploads" VALUES('vision','tensors','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','x.npz',268,'vision/uploads/ea3d1ccc595241e48a188ef1467ccc30','2026-12-25 15:36:00.109791','2026-12-25 15:36:00.109839');
INSERT INTO "uploads" VALUES('vision','graph','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',143,'vision/uploads/fe800b96c854432f98dbade864250533','2026-12-25 15:36:00.473341','2026-12-25 15:36:00.473349');
INSERT INTO "uploads" VALUES('vision','graph','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',8,'vision/uploads/9e0c3cb47ce54b0b8589c0f9737f7dee','2026-12-25 15:36:33.786871','2026-12-25 15:36:33.786876');
INSERT INTO "uploads" VALUES('vision','graph','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',47,'vision/uploads/275b8f458bd24794b3e9ecbe0cebb59e','2026-12-25 15:36:34.187875','2026-12-25 15:36:34.187884');
INSERT INTO "uploads" VALUES('vision','graph','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',47,'vision/uploads/d69bec6ced97407783ab49a354a1c001','2026-12-25 15:36:40.289911','2026-12-25 15:36:40.289920');
CREATE TABLE webhook_secrets (
	tenant VARCHAR NOT NULL, 
	secret VARCHAR NOT NULL, 
	previous VARCHAR, 
	previous_expires_at DATETIME, 
	CONSTRAINT pk_webhook_secrets PRIMARY KEY (tenant)
);
INSERT INTO "webhook_secrets" VALUES('vision','whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=',NULL,NULL);
CREATE TABLE workers (
	id VARCHAR NOT NULL, 
	device VARCHAR NOT NULL, 
	expires_epoch DOUBLE NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
CREATE INDEX ix_jobs_result_id ON jobs (result_id);
CREATE INDEX ix_jobs_status_position ON jobs (status, position);
CREATE UNIQUE INDEX ix_jobs_running_twin ON jobs (tenant, cache_key) WHERE status = 'running';
CREATE INDEX ix_jobs_tenant_created_at_position ON jobs (tenant, created_at, position);
CREATE INDEX ix_jobs_tenant_status_created_at_position ON jobs (tenant, status, created_at, position);
CREATE INDEX ix_jobs_tenant_type_created_at_position ON jobs (tenant, type, created_at, position);
CREATE INDEX ix_jobs_tenant_graph_id_created_at_position ON jobs (tenant, graph_id, created_at, position);
CREATE INDEX ix_jobs_status_device_tenant_position ON jobs (status, device, tenant, position);
CREATE UNIQUE INDEX ix_jobs_idempotency_key ON jobs (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX ix_jobs_awaiting_delivery ON jobs (finished_at) WHERE webhook IS NOT NULL AND delivery IS NULL AND finished_at IS NOT NULL;
CREATE INDEX ix_jobs_finished_at ON jobs (finished_at);
CREATE INDEX ix_jobs_source_job_id ON jobs (source_job_id) WHERE source_job_id IS NOT NULL;
CREATE INDEX ix_jobs_inputs_id ON jobs (inputs_id) WHERE inputs_id IS NOT NULL;
CREATE INDEX ix_results_tenant_cache_key ON results (tenant, cache_key);
CREATE INDEX ix_results_tenant_size_bytes ON results (tenant, size_bytes);
CREATE INDEX ix_labels_tenant_name_value_created_at_position ON labels (tenant, name, value, created_at, position);
CREATE INDEX ix_events_job_id_id ON events (job_id, id);
CREATE INDEX ix_deliveries_due_epoch ON deliveries (due_epoch);
CREATE INDEX ix_uploads_sent_at ON uploads (sent_at);
CREATE INDEX ix_sessions_job_id ON sessions (job_id);
CREATE INDEX ix_sessions_expires_at ON sessions (expires_at);
CREATE INDEX ix_plans_used_at ON plans (used_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',10);
INSERT INTO "sqlite_sequence" VALUES('events',73);
COMMIT;
