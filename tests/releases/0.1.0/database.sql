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
INSERT INTO "events" VALUES(1,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:50.739043');
INSERT INTO "events" VALUES(2,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 16:57:50.745423');
INSERT INTO "events" VALUES(3,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "size", "message": ""}','2026-12-25 16:57:50.750813');
INSERT INTO "events" VALUES(4,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 16:57:50.758140');
INSERT INTO "events" VALUES(5,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "baseline", "message": ""}','2026-12-25 16:57:50.763924');
INSERT INTO "events" VALUES(6,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations."}','2026-12-25 16:57:51.324345');
INSERT INTO "events" VALUES(7,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "simplify", "message": ""}','2026-12-25 16:57:51.333870');
INSERT INTO "events" VALUES(8,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "simplify", "message": "It found nothing to fold, merge or drop."}','2026-12-25 16:57:51.339075');
INSERT INTO "events" VALUES(9,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "chunk", "message": ""}','2026-12-25 16:57:51.345103');
INSERT INTO "events" VALUES(10,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "chunk", "message": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved."}','2026-12-25 16:57:51.352185');
INSERT INTO "events" VALUES(11,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "fuse", "message": ""}','2026-12-25 16:57:51.358744');
INSERT INTO "events" VALUES(12,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "fuse", "message": "Joined 0 nodes into 0 kernels, for a planned peak of 16 B. No edge between kernels was worth recomputing."}','2026-12-25 16:57:51.364045');
INSERT INTO "events" VALUES(13,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "order", "message": ""}','2026-12-25 16:57:51.369444');
INSERT INTO "events" VALUES(14,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "order", "message": "No order tried packs smaller than the listed one."}','2026-12-25 16:57:51.374623');
INSERT INTO "events" VALUES(15,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "recompute", "message": ""}','2026-12-25 16:57:51.379741');
INSERT INTO "events" VALUES(16,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "recompute", "message": "The best so far peaks at 16 bytes, for 0.00% more cost."}','2026-12-25 16:57:51.386309');
INSERT INTO "events" VALUES(17,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "recompute", "message": "Found nothing to recompute that lowers the peak within the overhead allowed."}','2026-12-25 16:57:51.392587');
INSERT INTO "events" VALUES(18,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "pack", "message": ""}','2026-12-25 16:57:51.398045');
INSERT INTO "events" VALUES(19,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-25 16:57:51.403095');
INSERT INTO "events" VALUES(20,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "validate", "message": ""}','2026-12-25 16:57:51.408110');
INSERT INTO "events" VALUES(21,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 16:57:51.421608');
INSERT INTO "events" VALUES(22,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "replay", "message": ""}','2026-12-25 16:57:51.437053');
INSERT INTO "events" VALUES(23,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "replay", "message": "Ran 2 steps on tagged bytes: every read finds its value."}','2026-12-25 16:57:51.442362');
INSERT INTO "events" VALUES(24,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "verify", "message": ""}','2026-12-25 16:57:51.447870');
INSERT INTO "events" VALUES(25,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "verify", "message": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers."}','2026-12-25 16:57:52.177879');
INSERT INTO "events" VALUES(26,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "save", "message": ""}','2026-12-25 16:57:52.192870');
INSERT INTO "events" VALUES(27,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged."}','2026-12-25 16:57:52.198709');
INSERT INTO "events" VALUES(28,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "write", "message": ""}','2026-12-25 16:57:52.206827');
INSERT INTO "events" VALUES(29,'vision','b3126a0c31d34ab69aad6602f8064a8d',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 16:57:52.212338');
INSERT INTO "events" VALUES(30,'vision','8a733e7c1e9f4dd689c0e0d43f961a3d',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:52.489894');
INSERT INTO "events" VALUES(31,'vision','8a733e7c1e9f4dd689c0e0d43f961a3d',1,'{"stage": "plan", "message": ""}','2026-12-25 16:57:52.506747');
INSERT INTO "events" VALUES(32,'vision','8a733e7c1e9f4dd689c0e0d43f961a3d',1,'{"stage": "run", "message": ""}','2026-12-25 16:57:52.631798');
INSERT INTO "events" VALUES(33,'vision','11e70dbe9f11407c8ebd84cb0abc9039',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:52.778327');
INSERT INTO "events" VALUES(34,'vision','11e70dbe9f11407c8ebd84cb0abc9039',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 16:57:52.790319');
INSERT INTO "events" VALUES(35,'vision','11e70dbe9f11407c8ebd84cb0abc9039',1,'{"stage": "size", "message": ""}','2026-12-25 16:57:52.796011');
INSERT INTO "events" VALUES(36,'vision','11e70dbe9f11407c8ebd84cb0abc9039',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 16:57:52.810824');
INSERT INTO "events" VALUES(37,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:52.946058');
INSERT INTO "events" VALUES(38,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 16:57:52.961839');
INSERT INTO "events" VALUES(39,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "size", "message": ""}','2026-12-25 16:57:52.970964');
INSERT INTO "events" VALUES(40,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-25 16:57:52.986032');
INSERT INTO "events" VALUES(41,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "baseline", "message": ""}','2026-12-25 16:57:52.991581');
INSERT INTO "events" VALUES(42,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations."}','2026-12-25 16:57:53.770159');
INSERT INTO "events" VALUES(43,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "simplify", "message": ""}','2026-12-25 16:57:53.778372');
INSERT INTO "events" VALUES(44,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "simplify", "message": "It found nothing to fold, merge or drop."}','2026-12-25 16:57:53.783842');
INSERT INTO "events" VALUES(45,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "chunk", "message": ""}','2026-12-25 16:57:53.790117');
INSERT INTO "events" VALUES(46,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "chunk", "message": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved."}','2026-12-25 16:57:53.801602');
INSERT INTO "events" VALUES(47,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "measure", "message": ""}','2026-12-25 16:57:53.814073');
INSERT INTO "events" VALUES(48,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "measure", "message": "Measured 0 rewrites. None was better."}','2026-12-25 16:57:53.822119');
INSERT INTO "events" VALUES(49,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "pin", "message": ""}','2026-12-25 16:57:53.831923');
INSERT INTO "events" VALUES(50,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "pin", "message": "Found 0 schedules to beat onnxruntime''s own."}','2026-12-25 16:57:53.837531');
INSERT INTO "events" VALUES(51,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "order", "message": ""}','2026-12-25 16:57:53.842954');
INSERT INTO "events" VALUES(52,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "order", "message": "No order tried has a lower peak than the listed one."}','2026-12-25 16:57:53.848466');
INSERT INTO "events" VALUES(53,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "pack", "message": ""}','2026-12-25 16:57:53.855688');
INSERT INTO "events" VALUES(54,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-25 16:57:53.862962');
INSERT INTO "events" VALUES(55,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "validate", "message": ""}','2026-12-25 16:57:53.867617');
INSERT INTO "events" VALUES(56,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 16:57:53.871769');
INSERT INTO "events" VALUES(57,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "save", "message": ""}','2026-12-25 16:57:53.876014');
INSERT INTO "events" VALUES(58,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged."}','2026-12-25 16:57:53.880288');
INSERT INTO "events" VALUES(59,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "write", "message": ""}','2026-12-25 16:57:53.884782');
INSERT INTO "events" VALUES(60,'vision','fa045b7507ed42dfb8f007f4946c48c1',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 16:57:53.888732');
INSERT INTO "events" VALUES(61,'vision','d1cad13227f14092905d38a785685d95',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:54.071079');
INSERT INTO "events" VALUES(62,'vision','d1cad13227f14092905d38a785685d95',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-25 16:57:54.089444');
INSERT INTO "events" VALUES(63,'vision','ff3d99c9f1524bbb9f15fa7d0acaa64b',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:54.220576');
INSERT INTO "events" VALUES(64,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "read", "message": ""}','2026-12-25 16:57:54.325404');
INSERT INTO "events" VALUES(65,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "read", "message": "The file is a buffer list."}','2026-12-25 16:57:54.336663');
INSERT INTO "events" VALUES(66,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "baseline", "message": ""}','2026-12-25 16:57:54.342428');
INSERT INTO "events" VALUES(67,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "baseline", "message": "A pool needs 96 B for 3 buffers."}','2026-12-25 16:57:54.346503');
INSERT INTO "events" VALUES(68,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "pack", "message": ""}','2026-12-25 16:57:54.354276');
INSERT INTO "events" VALUES(69,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "pack", "message": "Packed 3 buffers into 96 B, which is the least possible."}','2026-12-25 16:57:54.361773');
INSERT INTO "events" VALUES(70,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "validate", "message": ""}','2026-12-25 16:57:54.367597');
INSERT INTO "events" VALUES(71,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-25 16:57:54.374026');
INSERT INTO "events" VALUES(72,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "write", "message": ""}','2026-12-25 16:57:54.379114');
INSERT INTO "events" VALUES(73,'vision','1b317bd865134465bb1da7de4feb551e',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-25 16:57:54.384400');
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
INSERT INTO "jobs" VALUES(1,'b3126a0c31d34ab69aad6602f8064a8d','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 1.0, "target": "arena", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'c19eaf0355c40503cba0c45cc87481cde3b77a764727c03a220b6659f642c4f5',0,1,0,NULL,NULL,'f807fd2628aa461b960fc62ed13bbf9a',NULL,'2026-12-25 16:57:43.991061','2026-12-25 16:57:50.678490','2026-12-25 16:57:52.253660');
INSERT INTO "jobs" VALUES(2,'8a733e7c1e9f4dd689c0e0d43f961a3d','vision','run','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin','b3126a0c31d34ab69aad6602f8064a8d','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','cpu','{"device": "cpu", "loop_size": 1, "feed_back": {}, "check": false, "seed": 0}','{}',NULL,NULL,NULL,NULL,'f6276d3f2aeadbb4bc92e674dde22b7bb7a9660cae567997d2b55f27e7d09a14',0,1,0,NULL,NULL,'012a039da3db40028ddc35b50fe5bfde',NULL,'2026-12-25 16:57:52.408130','2026-12-25 16:57:52.446138','2026-12-25 16:57:52.644167');
INSERT INTO "jobs" VALUES(3,'11e70dbe9f11407c8ebd84cb0abc9039','vision','inspect','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'60b34cedd3bc332a707dad173b86be632a328fb610d4bbefe897ed090f3fe16f',0,1,0,NULL,NULL,'38cc0f767db441b3b5753cd5ec787659',NULL,'2026-12-25 16:57:52.698740','2026-12-25 16:57:52.734808','2026-12-25 16:57:52.825390');
INSERT INTO "jobs" VALUES(4,'fa045b7507ed42dfb8f007f4946c48c1','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": "50%", "max_overhead": null, "time_limit": 1.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'1a7ae65650bcbab5f8445aa8f478ecc557d93bd91d594c054880d81eeeda8bad',0,1,0,NULL,NULL,'5238ef4398f148d6a527902692ad9aa0',NULL,'2026-12-25 16:57:52.877383','2026-12-25 16:57:52.914143','2026-12-25 16:57:53.905311');
INSERT INTO "jobs" VALUES(5,'d1cad13227f14092905d38a785685d95','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": true, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'783d4375f2d8bdc998ef5010c73b5ae85b4f5cf9ea541713cc46a93eb72acb57',0,1,0,NULL,NULL,'61a181dcb37e4a98850790efbb6cb766',NULL,'2026-12-25 16:57:54.029221','2026-12-25 16:57:54.048021','2026-12-25 16:57:54.103770');
INSERT INTO "jobs" VALUES(6,'ff3d99c9f1524bbb9f15fa7d0acaa64b','vision','optimize','failed','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'c298be6fd99ba185fc165152f2e6c191273134559479fcdb2956a7fc4e738603',0,1,0,NULL,NULL,NULL,'{"type": "urn:lowtide:bad-input", "title": "Bad input", "status": 422, "detail": "The file is text that starts with ''no graph''. It is not JSON, and has no header with the columns id, lower, upper and size. Send an ONNX model, a cost graph (JSON) or a buffer list (CSV)."}','2026-12-25 16:57:54.155722','2026-12-25 16:57:54.187643','2026-12-25 16:57:54.231842');
INSERT INTO "jobs" VALUES(7,'1b317bd865134465bb1da7de4feb551e','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17',0,1,0,NULL,NULL,'bf9e4937cf3f4465a7963b6a7dbda46b',NULL,'2026-12-25 16:57:54.276263','2026-12-25 16:57:54.293732','2026-12-25 16:57:54.404720');
INSERT INTO "jobs" VALUES(8,'8f158733b0974d398889a71b05d7054f','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{"team": "a"}','http://127.0.0.1:41687/204','{"id": "msg_8f158733b0974d398889a71b05d7054f", "status": "delivered", "attempts": 1, "error": null, "next_attempt_at": null}',NULL,NULL,'fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17',1,0,0,NULL,NULL,'bf9e4937cf3f4465a7963b6a7dbda46b',NULL,'2026-12-25 16:57:54.440983',NULL,'2026-12-25 16:57:54.440983');
INSERT INTO "jobs" VALUES(9,'7b2403deb0d443c284dc718ff2d54d2e','vision','evaluate','succeeded','7b2403deb0d443c284dc718ff2d54d2e','session 89966c974f714b3eb81fa510cb693961',NULL,NULL,'cpu','{"record": false, "fetch": ["y"]}','{}',NULL,NULL,NULL,NULL,NULL,0,1,0,NULL,NULL,'752f06e4992a438e8944cf08b64030b5',NULL,'2026-12-25 16:57:54.660254','2026-12-25 16:57:54.670409','2026-12-25 16:57:54.794973');
INSERT INTO "jobs" VALUES(10,'50915997cb5c435da885b73a0f585ace','vision','optimize','queued','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',NULL,NULL,'cpu','{"budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": 1, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,'queued','218d99fe394f7208078fd298377c313dafa041b74e9daaea44c2947413fd77c4','8f0212966a9164d9dbaac0f332ad4428f4603ff041730644d1788795dbcfca06',0,0,0,NULL,NULL,NULL,NULL,'2026-12-25 16:57:56.398350',NULL,NULL);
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
INSERT INTO "keys" VALUES('000000000000','24293ecbe28a1384e8081a4c3c1b3a6c982c7ab39876bd67098decb9f3e6df55','vision',0,'2026-12-25 16:57:41.541301',NULL);
CREATE TABLE labels (
	position BIGINT NOT NULL, 
	name VARCHAR NOT NULL, 
	value VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_labels PRIMARY KEY (position, name), 
	CONSTRAINT fk_labels_position FOREIGN KEY(position) REFERENCES jobs (position) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES(8,'team','a','vision','2026-12-25 16:57:54.440983');
CREATE TABLE locks (
	tenant VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	taken_epoch DOUBLE NOT NULL, 
	CONSTRAINT pk_locks PRIMARY KEY (tenant, name)
);
INSERT INTO "locks" VALUES('vision','storage',1.79821787638499283783e+09);
INSERT INTO "locks" VALUES('vision','queue',1.79821787640100574489e+09);
INSERT INTO "locks" VALUES('vision','cpu',1.79821787467098093029e+09);
INSERT INTO "locks" VALUES('vision','sessions',1.798217874624994278e+09);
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
INSERT INTO "plans" VALUES('vision','f4a36b0b22e6577a0ea73dc24f05ab9c20bab0d38ea2dd2da29c2c62c1619517',X'636163313532363862393231633238663535666532656332323739643437376235633037356131653962656161623235373231656362646132386134303464340A7B2276657273696F6E223A312C226B6579223A2266346133366230623232653635373761306561373364633234663035616239633230626162306433386561326464326461323963326336326331363139353137222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A6E756C6C2C2266757365223A6E756C6C2C226F72646572223A5B302C315D2C227265636F6D70757465223A5B302C315D2C227061636B223A7B226F666673657473223A5B302C36345D2C226C656173745F6279746573223A36387D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D2C226C6F73657273223A7B2272656C65617365223A224974206E65656473207461726765743D6F6E6E7872756E74696D652C206265636175736520697420776F726B73206F6E206F6E6E7872756E74696D65277320616C6C6F6361746F722E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2266757365223A22497420666F756E64206E6F20636861696E20746F206A6F696E20616E64206E6F206564676520746F207265636F6D707574652E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A31362C226172656E615F6279746573223A36382C226F76657268656164223A302E307D7D','2026-12-25 16:57:52.221747');
INSERT INTO "plans" VALUES('vision','0ee85ca7dd75d25e786806941f7e5c2428f28790ce404750d4f9e6dd375b16d8',X'333163303737326366373639663762306530313630356234346461653238626466373534376136376334333534313839656430386530653534396332356462370A7B2276657273696F6E223A312C226B6579223A2230656538356361376464373564323565373836383036393431663765356332343238663238373930636534303437353064346639653664643337356231366438222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A7B227265666572656E63655F776F6E223A747275652C2272656C65617365223A6E756C6C2C22666974735F627564676574223A66616C73652C22736D616C6C5F6F76657268656164223A302E307D2C2266757365223A6E756C6C2C226F72646572223A5B302C315D2C227265636F6D70757465223A5B5D2C227061636B223A7B226F666673657473223A5B302C36345D2C226C656173745F6279746573223A36387D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B7B2261637469766174696F6E5F6279746573223A3336383634302C226F76657268656164223A302E302C227665726966696564223A747275657D5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D2C226C6F73657273223A7B2266757365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D652072756E732061206B65726E656C2773206E6F646573206F6E65206279206F6E652E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2272656C65617365223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C227265636F6D70757465223A224E6F207265636F6D7075746174696F6E207361766564206D656D6F727920696E206F6E6E7872756E74696D652E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A31362C226172656E615F6279746573223A36382C226F76657268656164223A302E307D7D','2026-12-25 16:57:53.890468');
INSERT INTO "plans" VALUES('vision','411a957e609f110a85f7abf2e6ac8c2ab2b71acd8fe1e1bbc86161729dd3c790',X'666234353037363365366166653633646433383265623464353238663239366630333330636661653038366165306130396466663661313134623039303565340A7B2276657273696F6E223A312C226B6579223A2234313161393537653630396631313061383566376162663265366163386332616232623731616364386665316531626263383631363137323964643363373930222C226D6164655F6279223A7B226C6F7774696465223A22302E312E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C226465636973696F6E73223A7B226368756E6B223A6E756C6C2C2270696E223A6E756C6C2C2276657264696374223A6E756C6C2C2266757365223A6E756C6C2C226F72646572223A5B5D2C227265636F6D70757465223A5B5D2C227061636B223A7B226F666673657473223A5B302C36342C305D2C226C656173745F6279746573223A39367D7D2C2266696E64696E6773223A7B226C6F7765725F626F756E64223A6E756C6C2C2266726F6E74696572223A5B5D2C22747269616C73223A5B5D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A39367D7D2C226C6F73657273223A7B2273696D706C696679223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226368756E6B223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2266757365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2272656C65617365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226F72646572223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E222C227265636F6D70757465223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E227D2C22706C616E6E6564223A7B227065616B5F6279746573223A39362C226172656E615F6279746573223A39362C226F76657268656164223A302E307D7D','2026-12-25 16:57:54.388539');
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
INSERT INTO "results" VALUES('f807fd2628aa461b960fc62ed13bbf9a','vision','c19eaf0355c40503cba0c45cc87481cde3b77a764727c03a220b6659f642c4f5','af8c7a1589982d6de7acdc2d996fe50627b8080ccc87a94527be588b6dc4e567','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 368640, "process_bytes": 59801600, "latency_seconds": 6.177600000001338e-05}, "after": {"activation_bytes": 368640, "process_bytes": 59645952, "latency_seconds": 4.665707961983201e-05}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 1}, "verification": {"status": "passed", "max_error": 0.0, "method": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "strategy": {"applied": ["order", "recompute", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "simplify", "reason": "It found nothing to fold, merge or drop."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It found no chain to join and no edge to recompute."}, {"name": "release", "reason": "It needs target=onnxruntime, because it works on onnxruntime''s allocator."}, {"name": "in_place", "reason": "No elementwise node is the last to read an input."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0081, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0099, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.5661, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.002, "summary": "It found nothing to fold, merge or drop.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.0068, "summary": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "fuse", "seconds": 0.0099, "summary": "Joined 0 nodes into 0 kernels, for a planned peak of 16 B. No edge between kernels was worth recomputing.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "order", "seconds": 0.004, "summary": "No order tried packs smaller than the listed one.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "recompute", "seconds": 0.0177, "summary": "Found nothing to recompute that lowers the peak within the overhead allowed.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0038, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0007, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "replay", "seconds": 0.0007, "summary": "Ran 2 steps on tagged bytes: every read finds its value.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "verify", "seconds": 0.7829, "summary": "The model is the reference itself, and ran in onnxruntime. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.0017, "summary": "Wrote the model with its nodes unchanged.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0018, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["Little more can be gained. The floor is the model''s output, file and /sum/0, at 16 B: it must exist whole. To go lower, export a model that returns less."]}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',57566,'2026-12-25 16:57:52.252695');
INSERT INTO "results" VALUES('012a039da3db40028ddc35b50fe5bfde','vision','f6276d3f2aeadbb4bc92e674dde22b7bb7a9660cae567997d2b55f27e7d09a14','a9244aa92ddce2780d138034acdd76c4b3f82e5bd7eb895258f5df9fbec7bf3e','{"version": 1, "device": "cpu", "arena_bytes": 68, "scratch_bytes": 4194304, "scratch_peak_bytes": 68, "steps": 1, "seconds": 0.0012159710022388026, "outside_arena": [], "fallback_operators": [], "scalars": {"/sum/0": [12.0]}, "warnings": []}','["outputs.npz"]',522,'2026-12-25 16:57:52.643488');
INSERT INTO "results" VALUES('38cc0f767db441b3b5753cd5ec787659','vision','60b34cedd3bc332a707dad173b86be632a328fb610d4bbefe897ed090f3fe16f','4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "steps": 2, "buffers": 2, "weight_bytes": 0, "peak_bytes": 16, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "floor_bytes": 16, "floor_node": "ReduceSum_0", "profile_bytes": [12, 16], "warnings": []}','[]',0,'2026-12-25 16:57:52.824770');
INSERT INTO "results" VALUES('5238ef4398f148d6a527902692ad9aa0','vision','1a7ae65650bcbab5f8445aa8f478ecc557d93bd91d594c054880d81eeeda8bad','368bddeb7afd637d89c4083ea4bc09a3627feeee8d141ec37fedf89ca1082e0b','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": 184320, "budget_met": false, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 368640, "process_bytes": 59686912, "latency_seconds": 7.472999999996732e-05}, "after": {"activation_bytes": 368640, "process_bytes": 59686912, "latency_seconds": 7.472999999996732e-05}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 1}, "verification": {"status": "passed", "max_error": 0.0, "method": "The model is the reference itself, and ran in onnxruntime.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [{"activation_bytes": 368640, "overhead": 0.0, "verified": true}], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "strategy": {"applied": ["order", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "simplify", "reason": "It found nothing to fold, merge or drop."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "release", "reason": "It saved no memory within the overhead allowed."}, {"name": "recompute", "reason": "No recomputation saved memory in onnxruntime."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0161, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0218, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.7835, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 360 KiB for activations.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.0023, "summary": "It found nothing to fold, merge or drop.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.0102, "summary": "Found 0 ways to lower the peak with loops. Like subgraphs were solved once: 0 found, 0 solved.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "measure", "seconds": 0.0005, "summary": "Measured 0 rewrites. None was better.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pin", "seconds": 0.0017, "summary": "Found 0 schedules to beat onnxruntime''s own.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "order", "seconds": 0.0032, "summary": "No order tried has a lower peak than the listed one.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0039, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0009, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.0018, "summary": "Wrote the model with its nodes unchanged.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0015, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["The budget of 180 KiB was not met. The floor is what onnxruntime itself takes for a run: the model''s tensors need only 16 B."]}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',56453,'2026-12-25 16:57:53.904615');
INSERT INTO "results" VALUES('61a181dcb37e4a98850790efbb6cb766','vision','783d4375f2d8bdc998ef5010c73b5ae85b4f5cf9ea541713cc46a93eb72acb57','c14fbcdc69ad209af82551ab51370cb80836d103196601b4dcea2c6dcfe9b397','{"version": 1, "dry_run": true, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_met": null, "strategy": {"applied": ["simplify", "chunk", "release", "order", "recompute", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "warnings": []}','["result.json"]',1165,'2026-12-25 16:57:54.103225');
INSERT INTO "results" VALUES('bf9e4937cf3f4465a7963b6a7dbda46b','vision','fa324204ea3181faf79bfad98f9a3016eb45c550052f9ddada81352df4c38a17','b5eaac506b8ce05d50c2f8dd227e5982a630f33652829aacc39d34b03323e085','{"version": 1, "kind": "buffers", "graph_hash": "44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}, "after": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}}, "measured": null, "verification": {"status": "passed", "max_error": null, "method": "The arena was checked for overlaps.", "reason": null}, "peak": {"step": 1, "node": null, "op": null, "live_bytes": 96, "values": [{"name": "a", "size_bytes": 64}, {"name": "b", "size_bytes": 32}], "summary": "The planned peak is at step 1: 96 B in 2 values. The largest is a, at 64 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 96}, "frontier": [], "measured_frontier": [], "weight_bytes": 0, "recomputed_edges": [], "reuse": {"takeovers": 1, "in_place": 0, "largest": [{"heir": "c", "previous": "a", "size_bytes": 64, "in_place": false}]}, "split": null, "strategy": {"applied": ["pack"], "disabled": [{"name": "gradient", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "accumulate", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "precision", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "simplify", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "chunk", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "fuse", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "release", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "order", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "recompute", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "in_place", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It needs an ONNX model, and this is a buffer list."}]}, "stages": [{"name": "read", "seconds": 0.0135, "summary": "The file is a buffer list.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.0027, "summary": "A pool needs 96 B for 3 buffers.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.007, "summary": "Packed 3 buffers into 96 B, which is the least possible.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.001, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0015, "summary": "Wrote the plan.", "peak_bytes": 96, "peak_change_bytes": 0}], "plan_reused": false, "warnings": []}','["plan.csv", "plan.json", "report.html", "result.json"]',49281,'2026-12-25 16:57:54.404085');
INSERT INTO "results" VALUES('752f06e4992a438e8944cf08b64030b5','vision',NULL,'530edc9bc91e0559199ac7304974fb0bc1146c7f29c82c035280fbded45108d2','{"version": 1, "ran": ["n", "y"], "names": ["x", "w", "n", "y"], "values": {"y": {"dtype": "float32", "shape": [1, 1], "version": 1, "data": [[-5.0]]}}}','["values.npz"]',260,'2026-12-25 16:57:54.794377');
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
INSERT INTO "sessions" VALUES('89966c974f714b3eb81fa510cb693961','vision',1,'{"seed": 0, "opset": 21, "nodes": [{"name": "x", "op": "variable", "inputs": [], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "2a9ed773809c4c089e5c21d63c37e16d5a63e0e37ffaffb940e9566cfc92f4c1.0"}, {"name": "w", "op": "constant", "inputs": [], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "c7d97316939707020997c2b365933e60fbaf4ed1280b5031b0f3d099da11f9f7.0"}, {"name": "n", "op": "Neg", "inputs": ["w"], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "bbc944a06ded546a1835493d88c7e8fa4e2064295a87d01e62af0944af8c784c.0"}, {"name": "y", "op": "MatMul", "inputs": ["x", "n"], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "7c7e42feb997121584a52e12fba96c5a20d310ad0c9bcf93e17a1224cdadf831.0"}], "aliases": {}, "format": 1}','vision/sessions/343a94e5534740c8a329caf1320608f1',2304,'7b2403deb0d443c284dc718ff2d54d2e',NULL,'2026-12-25 16:57:54.627614','2058-09-02 18:44:34.785986');
CREATE TABLE tallies (
	name VARCHAR NOT NULL, 
	labels VARCHAR NOT NULL, 
	total DOUBLE NOT NULL, 
	CONSTRAINT pk_tallies PRIMARY KEY (name, labels)
);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "sum"]',6.96617499997955746948e-02);
INSERT INTO "tallies" VALUES('lowtide_requests','["upload_tensors", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["plan"]',0.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["succeeded"]',8.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "2.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "sum"]',1.3523);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "sum"]',0.017);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "sum"]',0.0099);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "0.01"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "sum"]',0.0072);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "sum"]',1.47000000000000012601e-02);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "sum"]',0.0377);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "sum"]',0.0177);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "sum"]',0.0007);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "0.01"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "sum"]',3.49999999999999963917e-03);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "0.01"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "sum"]',0.0043);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "sum"]',0.0317);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "sum"]',0.0026);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["verify", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["verify", "sum"]',0.7829);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "sum"]',4.80000000000000044686e-03);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["result"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "10.0"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "sum"]',8.80098434200408519245e+00);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.5"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "sum"]',1.75681185200301115401e+00);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["submit_job", "200"]',5.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["measure", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["measure", "sum"]',0.0005);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pin", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pin", "sum"]',0.0017);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_job_failures','["bad-input"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["failed"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "sum"]',4.58354639995377510786e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "sum"]',2.05502097000135108828e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "0.025"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "sum"]',2.85784309962764382362e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "0.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["create_session", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["evaluate_in_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_job", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "202"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "0.025"]',21.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "sum"]',1.78738003000034950673e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "sum"]',1.05561130003479775041e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "sum"]',4.7244486999261425808e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "sum"]',7.2624739987077191472e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "0.025"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "sum"]',1.96285556998191168531e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "sum"]',1.24754429998574778437e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "sum"]',5.09307399988756515085e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "0.025"]',7.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "0.1"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "sum"]',1.58857603993965312838e-01);
INSERT INTO "tallies" VALUES('lowtide_requests','["download_artifact", "200"]',21.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_webhook_secret", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_graphs", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_jobs", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_sessions", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_tensors", "200"]',1.0);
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
INSERT INTO "uploads" VALUES('vision','tensors','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','x.npz',268,'vision/uploads/f9f6860455ce44beacd5e13f26bb736a','2026-12-25 16:57:43.954314','2026-12-25 16:57:43.954320');
INSERT INTO "uploads" VALUES('vision','graph','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',143,'vision/uploads/57ba0f3c52c545bfb49d92c722ede248','2026-12-25 16:57:43.979597','2026-12-25 16:57:43.979601');
INSERT INTO "uploads" VALUES('vision','graph','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',8,'vision/uploads/cc620889fcce43c98dfe8842347be210','2026-12-25 16:57:54.146397','2026-12-25 16:57:54.146403');
INSERT INTO "uploads" VALUES('vision','graph','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',47,'vision/uploads/5abaac478b284e8782d5b17da7687426','2026-12-25 16:57:54.266031','2026-12-25 16:57:54.266037');
INSERT INTO "uploads" VALUES('vision','graph','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',47,'vision/uploads/c5a994c93bb240f5bee414771714782a','2026-12-25 16:57:56.379307','2026-12-25 16:57:56.379371');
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
