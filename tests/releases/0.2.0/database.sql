BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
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
INSERT INTO "events" VALUES(1,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:37.076443');
INSERT INTO "events" VALUES(2,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-31 05:14:37.108839');
INSERT INTO "events" VALUES(3,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "size", "message": ""}','2026-12-31 05:14:37.126416');
INSERT INTO "events" VALUES(4,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-31 05:14:37.135509');
INSERT INTO "events" VALUES(5,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "baseline", "message": ""}','2026-12-31 05:14:37.146042');
INSERT INTO "events" VALUES(6,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 280 KiB for activations, and 2.12 MiB in all."}','2026-12-31 05:14:37.686486');
INSERT INTO "events" VALUES(7,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:37.702762');
INSERT INTO "events" VALUES(8,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:37.715799');
INSERT INTO "events" VALUES(9,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "chunk", "message": ""}','2026-12-31 05:14:37.725949');
INSERT INTO "events" VALUES(10,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "fuse", "message": ""}','2026-12-31 05:14:37.754380');
INSERT INTO "events" VALUES(11,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "order", "message": ""}','2026-12-31 05:14:37.760912');
INSERT INTO "events" VALUES(12,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "estimate", "message": ""}','2026-12-31 05:14:37.764684');
INSERT INTO "events" VALUES(13,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "estimate", "message": "Compared 2 candidates."}','2026-12-31 05:14:37.773103');
INSERT INTO "events" VALUES(14,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "recompute", "message": ""}','2026-12-31 05:14:37.776633');
INSERT INTO "events" VALUES(15,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "recompute", "message": "The best so far peaks at 16 bytes, for 0.00% more cost."}','2026-12-31 05:14:37.791389');
INSERT INTO "events" VALUES(16,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "estimate", "message": ""}','2026-12-31 05:14:37.796690');
INSERT INTO "events" VALUES(17,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "estimate", "message": "Compared 3 candidates."}','2026-12-31 05:14:37.805618');
INSERT INTO "events" VALUES(18,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "in_place", "message": ""}','2026-12-31 05:14:37.809494');
INSERT INTO "events" VALUES(19,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "in_place", "message": ""}','2026-12-31 05:14:37.823645');
INSERT INTO "events" VALUES(20,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:37.837126');
INSERT INTO "events" VALUES(21,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:37.843354');
INSERT INTO "events" VALUES(22,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "validate", "message": ""}','2026-12-31 05:14:37.845932');
INSERT INTO "events" VALUES(23,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-31 05:14:37.853265');
INSERT INTO "events" VALUES(24,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "replay", "message": ""}','2026-12-31 05:14:37.860871');
INSERT INTO "events" VALUES(25,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "replay", "message": "Ran 2 steps on tagged bytes: every read finds its value."}','2026-12-31 05:14:37.864754');
INSERT INTO "events" VALUES(26,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "save", "message": ""}','2026-12-31 05:14:37.873049');
INSERT INTO "events" VALUES(27,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged. The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers."}','2026-12-31 05:14:38.033902');
INSERT INTO "events" VALUES(28,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:38.044871');
INSERT INTO "events" VALUES(29,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "simplify", "message": "It found nothing worth folding, merging or dropping."}','2026-12-31 05:14:38.048694');
INSERT INTO "events" VALUES(30,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "in_place", "message": ""}','2026-12-31 05:14:38.052548');
INSERT INTO "events" VALUES(31,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "in_place", "message": "No elementwise node is the last to read an input."}','2026-12-31 05:14:38.063370');
INSERT INTO "events" VALUES(32,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:38.073504');
INSERT INTO "events" VALUES(33,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-31 05:14:38.084904');
INSERT INTO "events" VALUES(34,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "write", "message": ""}','2026-12-31 05:14:38.089057');
INSERT INTO "events" VALUES(35,'vision','36e4ea5527df4ceaaccd4d01977b732b',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-31 05:14:38.091964');
INSERT INTO "events" VALUES(36,'vision','32aa9e59f5564342a55934051627c31e',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:38.407626');
INSERT INTO "events" VALUES(37,'vision','32aa9e59f5564342a55934051627c31e',1,'{"stage": "plan", "message": ""}','2026-12-31 05:14:38.458839');
INSERT INTO "events" VALUES(38,'vision','32aa9e59f5564342a55934051627c31e',1,'{"stage": "run", "message": ""}','2026-12-31 05:14:38.682950');
INSERT INTO "events" VALUES(39,'vision','4dbbdf23903346a5bf5bc37a706f9dec',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:38.808675');
INSERT INTO "events" VALUES(40,'vision','4dbbdf23903346a5bf5bc37a706f9dec',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-31 05:14:38.837115');
INSERT INTO "events" VALUES(41,'vision','4dbbdf23903346a5bf5bc37a706f9dec',1,'{"stage": "size", "message": ""}','2026-12-31 05:14:38.842089');
INSERT INTO "events" VALUES(42,'vision','4dbbdf23903346a5bf5bc37a706f9dec',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-31 05:14:38.854708');
INSERT INTO "events" VALUES(43,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:38.938611');
INSERT INTO "events" VALUES(44,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-31 05:14:38.964231');
INSERT INTO "events" VALUES(45,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "size", "message": ""}','2026-12-31 05:14:38.977038');
INSERT INTO "events" VALUES(46,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "size", "message": "Sized 3 values for x 3."}','2026-12-31 05:14:38.985115');
INSERT INTO "events" VALUES(47,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "baseline", "message": ""}','2026-12-31 05:14:38.996797');
INSERT INTO "events" VALUES(48,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 16 B. onnxruntime uses 328 KiB for activations, and 1.93 MiB in all."}','2026-12-31 05:14:39.342070');
INSERT INTO "events" VALUES(49,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:39.348455');
INSERT INTO "events" VALUES(50,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:39.350956');
INSERT INTO "events" VALUES(51,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "widen", "message": ""}','2026-12-31 05:14:39.359450');
INSERT INTO "events" VALUES(52,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "widen", "message": ""}','2026-12-31 05:14:39.364479');
INSERT INTO "events" VALUES(53,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "chunk", "message": ""}','2026-12-31 05:14:39.521268');
INSERT INTO "events" VALUES(54,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "release", "message": ""}','2026-12-31 05:14:39.546749');
INSERT INTO "events" VALUES(55,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "estimate", "message": ""}','2026-12-31 05:14:39.549501');
INSERT INTO "events" VALUES(56,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "estimate", "message": "Compared 3 candidates."}','2026-12-31 05:14:39.573015');
INSERT INTO "events" VALUES(57,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:39.578930');
INSERT INTO "events" VALUES(58,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:39.581400');
INSERT INTO "events" VALUES(59,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "validate", "message": ""}','2026-12-31 05:14:39.588604');
INSERT INTO "events" VALUES(60,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-31 05:14:39.596941');
INSERT INTO "events" VALUES(61,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "save", "message": ""}','2026-12-31 05:14:39.600984');
INSERT INTO "events" VALUES(62,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "save", "message": "Wrote the model with its nodes unchanged. The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001."}','2026-12-31 05:14:39.782958');
INSERT INTO "events" VALUES(63,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:39.785661');
INSERT INTO "events" VALUES(64,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "simplify", "message": "It found nothing worth folding, merging or dropping."}','2026-12-31 05:14:39.792830');
INSERT INTO "events" VALUES(65,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:39.800878');
INSERT INTO "events" VALUES(66,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "pack", "message": "Packed 2 buffers into 68 B, which is the least possible."}','2026-12-31 05:14:39.804452');
INSERT INTO "events" VALUES(67,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "write", "message": ""}','2026-12-31 05:14:39.807043');
INSERT INTO "events" VALUES(68,'vision','812692178d4742959bcc3dcdd142f634',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-31 05:14:39.812668');
INSERT INTO "events" VALUES(69,'vision','05451b797e0e4555b2fc4267f3caeb84',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:39.897864');
INSERT INTO "events" VALUES(70,'vision','05451b797e0e4555b2fc4267f3caeb84',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-31 05:14:39.920159');
INSERT INTO "events" VALUES(71,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:40.069298');
INSERT INTO "events" VALUES(72,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "read", "message": "The file is an ONNX model."}','2026-12-31 05:14:40.095604');
INSERT INTO "events" VALUES(73,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "size", "message": ""}','2026-12-31 05:14:40.138527');
INSERT INTO "events" VALUES(74,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "size", "message": "Sized 3 values for ids 4."}','2026-12-31 05:14:40.155334');
INSERT INTO "events" VALUES(75,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "baseline", "message": ""}','2026-12-31 05:14:40.161758');
INSERT INTO "events" VALUES(76,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "baseline", "message": "The planned peak in the file''s order is 1.00 KiB. onnxruntime uses 240 KiB for activations, and 2.49 MiB in all."}','2026-12-31 05:14:40.696921');
INSERT INTO "events" VALUES(77,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:40.704502');
INSERT INTO "events" VALUES(78,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:40.712685');
INSERT INTO "events" VALUES(79,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "widen", "message": ""}','2026-12-31 05:14:40.716466');
INSERT INTO "events" VALUES(80,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "widen", "message": ""}','2026-12-31 05:14:40.718143');
INSERT INTO "events" VALUES(81,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "tie", "message": ""}','2026-12-31 05:14:40.726958');
INSERT INTO "events" VALUES(82,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "tie", "message": ""}','2026-12-31 05:14:40.736011');
INSERT INTO "events" VALUES(83,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "external", "message": ""}','2026-12-31 05:14:40.744461');
INSERT INTO "events" VALUES(84,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "external", "message": ""}','2026-12-31 05:14:40.752607');
INSERT INTO "events" VALUES(85,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "prepack", "message": ""}','2026-12-31 05:14:40.756510');
INSERT INTO "events" VALUES(86,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "prepack", "message": ""}','2026-12-31 05:14:40.764512');
INSERT INTO "events" VALUES(87,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "opaque", "message": ""}','2026-12-31 05:14:40.768387');
INSERT INTO "events" VALUES(88,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "opaque", "message": ""}','2026-12-31 05:14:40.772296');
INSERT INTO "events" VALUES(89,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "chunk", "message": ""}','2026-12-31 05:14:40.776286');
INSERT INTO "events" VALUES(90,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "release", "message": ""}','2026-12-31 05:14:40.778133');
INSERT INTO "events" VALUES(91,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "estimate", "message": ""}','2026-12-31 05:14:40.785298');
INSERT INTO "events" VALUES(92,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "estimate", "message": "Compared 3 candidates."}','2026-12-31 05:14:40.961465');
INSERT INTO "events" VALUES(93,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "opaque", "message": ""}','2026-12-31 05:14:40.965863');
INSERT INTO "events" VALUES(94,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:40.973245');
INSERT INTO "events" VALUES(95,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:40.976661');
INSERT INTO "events" VALUES(96,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "validate", "message": ""}','2026-12-31 05:14:40.982999');
INSERT INTO "events" VALUES(97,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-31 05:14:40.993507');
INSERT INTO "events" VALUES(98,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "save", "message": ""}','2026-12-31 05:14:40.999851');
INSERT INTO "events" VALUES(99,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "save", "message": "Wrote the model. The file ran beside the reference in onnxruntime on 2 inputs of the sample''s shape and at 4 other shapes, with a tolerance of 0.0001."}','2026-12-31 05:14:41.486791');
INSERT INTO "events" VALUES(100,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "simplify", "message": ""}','2026-12-31 05:14:41.495497');
INSERT INTO "events" VALUES(101,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "simplify", "message": "It found nothing worth folding, merging or dropping."}','2026-12-31 05:14:41.503730');
INSERT INTO "events" VALUES(102,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "tie", "message": ""}','2026-12-31 05:14:41.510640');
INSERT INTO "events" VALUES(103,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "tie", "message": "No product reads the transpose of a table."}','2026-12-31 05:14:41.520864');
INSERT INTO "events" VALUES(104,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "external", "message": ""}','2026-12-31 05:14:41.532685');
INSERT INTO "events" VALUES(105,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "external", "message": "Moved 256 KiB of weights to model.onnx.data."}','2026-12-31 05:14:41.541334');
INSERT INTO "events" VALUES(106,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "prepack", "message": ""}','2026-12-31 05:14:41.551365');
INSERT INTO "events" VALUES(107,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "prepack", "message": "onnxruntime packs no mapped weight."}','2026-12-31 05:14:41.561043');
INSERT INTO "events" VALUES(108,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:41.565013');
INSERT INTO "events" VALUES(109,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "pack", "message": "Packed 1 buffer into 1.00 KiB, which is the least possible."}','2026-12-31 05:14:41.575748');
INSERT INTO "events" VALUES(110,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "compare", "message": ""}','2026-12-31 05:14:41.585067');
INSERT INTO "events" VALUES(111,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "compare", "message": "The original with external data and the memory pattern off takes 2.14 MiB."}','2026-12-31 05:14:41.918182');
INSERT INTO "events" VALUES(112,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "compare", "message": "The original with external data takes 2.14 MiB."}','2026-12-31 05:14:42.255871');
INSERT INTO "events" VALUES(113,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "compare", "message": "The original with the memory pattern off takes 2.48 MiB."}','2026-12-31 05:14:42.613364');
INSERT INTO "events" VALUES(114,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "compare", "message": "Measured 3 free alternatives."}','2026-12-31 05:14:42.616901');
INSERT INTO "events" VALUES(115,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "write", "message": ""}','2026-12-31 05:14:42.624351');
INSERT INTO "events" VALUES(116,'vision','737221296cda4e178a38c1452f07a6e0',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-31 05:14:42.626999');
INSERT INTO "events" VALUES(117,'vision','efecd6b39d3845c287ff588edf25d92b',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:42.738631');
INSERT INTO "events" VALUES(118,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "read", "message": ""}','2026-12-31 05:14:42.920085');
INSERT INTO "events" VALUES(119,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "read", "message": "The file is a buffer list."}','2026-12-31 05:14:42.993174');
INSERT INTO "events" VALUES(120,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "baseline", "message": ""}','2026-12-31 05:14:42.995622');
INSERT INTO "events" VALUES(121,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "baseline", "message": "A pool needs 96 B for 3 buffers."}','2026-12-31 05:14:42.997624');
INSERT INTO "events" VALUES(122,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:43.002259');
INSERT INTO "events" VALUES(123,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:43.007886');
INSERT INTO "events" VALUES(124,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "validate", "message": ""}','2026-12-31 05:14:43.016982');
INSERT INTO "events" VALUES(125,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "validate", "message": "Offsets keep their constraints, and no byte is held twice at once."}','2026-12-31 05:14:43.019228');
INSERT INTO "events" VALUES(126,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "pack", "message": ""}','2026-12-31 05:14:43.023650');
INSERT INTO "events" VALUES(127,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "pack", "message": "Packed 3 buffers into 96 B, which is the least possible."}','2026-12-31 05:14:43.029106');
INSERT INTO "events" VALUES(128,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "write", "message": ""}','2026-12-31 05:14:43.041227');
INSERT INTO "events" VALUES(129,'vision','ffa8c5af2eab49b290daf366a947f49f',1,'{"stage": "write", "message": "Wrote the plan."}','2026-12-31 05:14:43.044954');
CREATE TABLE holds (
	tenant VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	upload_id VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	expires_at DATETIME NOT NULL, 
	CONSTRAINT pk_holds PRIMARY KEY (tenant, kind, upload_id, name), 
	CONSTRAINT fk_holds_tenant FOREIGN KEY(tenant, kind, upload_id) REFERENCES uploads (tenant, kind, id) ON DELETE CASCADE
);
INSERT INTO "holds" VALUES('vision','graph','8aacc58d48cd2fdcc9bf0f88e270811c1b7110334f705fd1796e4c1bbc7e8e5f','00000000000000000000000000000000','2026-12-31 06:14:42.682048');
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
INSERT INTO "jobs" VALUES(1,'36e4ea5527df4ceaaccd4d01977b732b','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 1.0, "target": "arena", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'2a292d2a23031f77287c9c339452b4ada0de702e1d5dc05e96658a6c21641a05',0,1,0,NULL,NULL,'2831ee4d4efd417db42898be7fade3a8',NULL,'2026-12-31 05:14:31.834056','2026-12-31 05:14:37.015648','2026-12-31 05:14:38.112654');
INSERT INTO "jobs" VALUES(2,'32aa9e59f5564342a55934051627c31e','vision','run','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin','36e4ea5527df4ceaaccd4d01977b732b','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','cpu','{"device": "cpu", "loop_size": 1, "feed_back": {}, "check": false, "seed": 0}','{}',NULL,NULL,NULL,NULL,'f86ef5c1887cb6e9c6767ca6e6b0ad1891b9ded28d0b9d8cc751bb728df6401a',0,1,0,NULL,NULL,'9be7f7e548e94ae996ff6163c8ad62bf',NULL,'2026-12-31 05:14:38.338577','2026-12-31 05:14:38.350953','2026-12-31 05:14:38.722495');
INSERT INTO "jobs" VALUES(3,'4dbbdf23903346a5bf5bc37a706f9dec','vision','inspect','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'3ddfc36cda7ce920c9c4f97462a142b51d984c724abab9202be7ec4c0d0661e4',0,1,0,NULL,NULL,'4c05d9a59aef4cf4b79f2675c286c9d5',NULL,'2026-12-31 05:14:38.754126','2026-12-31 05:14:38.785237','2026-12-31 05:14:38.865449');
INSERT INTO "jobs" VALUES(4,'812692178d4742959bcc3dcdd142f634','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": "50%", "max_overhead": null, "time_limit": 1.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'c116232a4aeb39cfc4bde3adb547e40d5d09f6ef5903f97c8e61481f12daf82f',0,1,0,NULL,NULL,'77e4db96daec42688876a5a6b6f8d8c6',NULL,'2026-12-31 05:14:38.891447','2026-12-31 05:14:38.904150','2026-12-31 05:14:39.830841');
INSERT INTO "jobs" VALUES(5,'05451b797e0e4555b2fc4267f3caeb84','vision','optimize','succeeded','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": true, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'e9e6fabb49a730ea0c9228075be8516ac512c5e7bd50e4882335234150638cdd',0,1,0,NULL,NULL,'6b87bf4ed3ef46419ca2b82bde443ce7',NULL,'2026-12-31 05:14:39.850274','2026-12-31 05:14:39.867594','2026-12-31 05:14:39.940162');
INSERT INTO "jobs" VALUES(6,'737221296cda4e178a38c1452f07a6e0','vision','optimize','succeeded','2a09eae074beb58f5f3685b94c7a4b0ae6eddf19679034d41377248a0ce546bd','graph.bin',NULL,NULL,'cpu','{"memory": "process", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {"n": "1..4"}, "shapes": {}, "freeze_shapes": false, "portable": true, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'407a573e0b8f2b8142fcc5cdb64d36070f486ea520db2054069103c475529f9a',0,1,0,NULL,NULL,'1da1f5cf159a443b8835b9af4206ee83',NULL,'2026-12-31 05:14:40.020568','2026-12-31 05:14:40.044506','2026-12-31 05:14:42.649675');
INSERT INTO "jobs" VALUES(7,'efecd6b39d3845c287ff588edf25d92b','vision','optimize','failed','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'6f5f79b023cfad6daaed7db0d5c48d65e05e26deca7d635aee93e92920439246',0,1,0,NULL,NULL,NULL,'{"type": "urn:lowtide:bad-input", "title": "Bad input", "status": 422, "detail": "The file is text that starts with ''no graph''. It is not JSON, and has no header with the columns id, lower, upper and size. Send an ONNX model, a cost graph (JSON) or a buffer list (CSV)."}','2026-12-31 05:14:42.697910','2026-12-31 05:14:42.710499','2026-12-31 05:14:42.827376');
INSERT INTO "jobs" VALUES(8,'ffa8c5af2eab49b290daf366a947f49f','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,NULL,NULL,'eb395ed88f12711851b5c24abcbd2ee2b166cead4be7b6892ef74222af9e8698',0,1,0,NULL,NULL,'03d924f959934983aa1f883237fed9c3',NULL,'2026-12-31 05:14:42.863980','2026-12-31 05:14:42.889712','2026-12-31 05:14:43.052561');
INSERT INTO "jobs" VALUES(9,'3fbd9fd65df043438d2d439cc4e5a702','vision','optimize','succeeded','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{"team": "a"}','http://127.0.0.1:43827/204','{"id": "msg_3fbd9fd65df043438d2d439cc4e5a702", "status": "delivered", "attempts": 1, "error": null, "next_attempt_at": null}',NULL,NULL,'eb395ed88f12711851b5c24abcbd2ee2b166cead4be7b6892ef74222af9e8698',1,0,0,NULL,NULL,'03d924f959934983aa1f883237fed9c3',NULL,'2026-12-31 05:14:43.074295',NULL,'2026-12-31 05:14:43.074295');
INSERT INTO "jobs" VALUES(10,'42f6c0e6c6614a01bed8af7706c9bef8','vision','evaluate','succeeded','42f6c0e6c6614a01bed8af7706c9bef8','session dbfade26272b47fa891e2efe3bf118bf',NULL,NULL,'cpu','{"record": false, "fetch": ["y"]}','{}',NULL,NULL,NULL,NULL,NULL,0,1,0,NULL,NULL,'d1b0eca0d0b54a0a9650d2e13fad1c8b',NULL,'2026-12-31 05:14:43.195315','2026-12-31 05:14:43.220553','2026-12-31 05:14:43.325065');
INSERT INTO "jobs" VALUES(11,'706c46e732fa47708a42861d98fcd51e','vision','optimize','queued','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',NULL,NULL,'cpu','{"memory": "activations", "budget": null, "max_overhead": null, "time_limit": 30.0, "target": "onnxruntime", "dims": {}, "shapes": {}, "freeze_shapes": false, "portable": false, "constants": {}, "gradient": null, "gradient_weights": [], "learning_rate": null, "precision": "fp32", "accumulate": 1, "slices": [], "stages": 1, "enable": [], "disable": [], "strategy": null, "dry_run": false, "dump": false, "cache": true, "lifetime_threshold": null, "local_peak_threshold": null, "alignment": null, "threads": null, "cores": null, "seed": 0, "iterations": null}','{}',NULL,NULL,'queued','218d99fe394f7208078fd298377c313dafa041b74e9daaea44c2947413fd77c4','9d80d02c0dfd6daa20a27ca54750f3e79911729ec2d6119082a8784c98e06064',0,0,0,NULL,NULL,NULL,NULL,'2026-12-31 05:14:44.958365',NULL,NULL);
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
INSERT INTO "keys" VALUES('000000000000','24293ecbe28a1384e8081a4c3c1b3a6c982c7ab39876bd67098decb9f3e6df55','vision',0,'2026-12-31 05:14:29.231098',NULL);
CREATE TABLE labels (
	position BIGINT NOT NULL, 
	name VARCHAR NOT NULL, 
	value VARCHAR NOT NULL, 
	tenant VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_labels PRIMARY KEY (position, name), 
	CONSTRAINT fk_labels_position FOREIGN KEY(position) REFERENCES jobs (position) ON DELETE CASCADE
);
INSERT INTO "labels" VALUES(9,'team','a','vision','2026-12-31 05:14:43.074295');
CREATE TABLE locks (
	tenant VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	taken_epoch DOUBLE NOT NULL, 
	CONSTRAINT pk_locks PRIMARY KEY (tenant, name)
);
INSERT INTO "locks" VALUES('vision','storage',1.79869408495099687575e+09);
INSERT INTO "locks" VALUES('vision','queue',1.7986940849590034485e+09);
INSERT INTO "locks" VALUES('vision','cpu',1.79869408321799492843e+09);
INSERT INTO "locks" VALUES('vision','sessions',1.79869408317800307276e+09);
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
INSERT INTO "plans" VALUES('vision','81acd3b8d9d320e43e68b2a6f02c78154501c0eddc3985c968c63612be0066e1',X'643834313933336133353039383464653833616433356233656130613166323264643534346463643930303364666137363362613261393262353839643436650A7B2276657273696F6E223A322C226B6579223A2238316163643362386439643332306534336536386232613666303263373831353435303163306564646333393835633936386336333631326265303036366531222C226D6164655F6279223A7B226C6F7774696465223A22302E322E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C227374657073223A5B5B2273696D706C696679222C6E756C6C5D2C5B22696E5F706C616365222C6E756C6C5D2C5B227061636B222C7B226F666673657473223A5B302C36345D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D5D5D2C22726561736F6E73223A7B226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2266757365223A22497420666F756E64206E6F20636861696E20746F206A6F696E20616E64206E6F206564676520746F207265636F6D707574652E222C226F72646572223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C227265636F6D70757465223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C226772616469656E74223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E206772616469656E742E222C22616363756D756C617465223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20616363756D756C6174652E222C22707265636973696F6E223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20707265636973696F6E2E222C22736C69636573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20736C696365732E222C22746965223A224974206E65656473207461726765743D6F6E6E7872756E74696D652E222C2265787465726E616C223A224974206E65656473207461726765743D6F6E6E7872756E74696D652E222C227072657061636B223A224974206E65656473207461726765743D6F6E6E7872756E74696D652E222C226F7061717565223A224974206E65656473207461726765743D6F6E6E7872756E74696D652E222C22776964656E223A224974206E65656473207461726765743D6F6E6E7872756E74696D652C2062656361757365206C6F77746964652773206578656375746F7220636F6D707574657320696E20667031362E222C2272656C65617365223A224974206E65656473207461726765743D6F6E6E7872756E74696D652C206265636175736520697420776F726B73206F6E206F6E6E7872756E74696D65277320616C6C6F6361746F722E222C2270696E223A224974206E65656473207461726765743D6F6E6E7872756E74696D652C206265636175736520612072756E74696D65207468617420666F6C6C6F77732074686520706C616E206B6565707320746F20697473206F7264657220616E797761792E222C22706F6F6C223A22546865207061636B2070617373206578636C756465732069742C206265636175736520656163682067697665732065766572792062756666657220697473206F66667365742E222C22737461676573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E207374616765732E227D2C22706C616E6E65645F6279746573223A5B31362C36385D2C2269735F77697468696E5F627564676574223A66616C73652C22616C7465726E617469766573223A5B5D7D','2026-12-31 05:14:38.093010');
INSERT INTO "plans" VALUES('vision','801cf0a480b0ddb7b751cd27b25e36ded04f1cf2f030cf2fd3e629f44e7fada7',X'323239316161326365623961393032616539633836313136336232393233653034393961333130376236316636363338386162386462356461613736646532660A7B2276657273696F6E223A322C226B6579223A2238303163663061343830623064646237623735316364323762323565333664656430346631636632663033306366326664336536323966343465376661646137222C226D6164655F6279223A7B226C6F7774696465223A22302E322E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C227374657073223A5B5B2273696D706C696679222C6E756C6C5D2C5B227061636B222C7B226F666673657473223A5B302C36345D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A36387D7D5D5D2C22726561736F6E73223A7B22776964656E223A224E6F7468696E6720697320636F6D707574656420696E20667031362E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2272656C65617365223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C226F72646572223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C227265636F6D70757465223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C2270696E223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C226772616469656E74223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E206772616469656E742E222C22616363756D756C617465223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20616363756D756C6174652E222C22707265636973696F6E223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20707265636973696F6E2E222C22736C69636573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20736C696365732E222C22746965223A224974206E65656473206D656D6F72793D70726F636573732E222C2265787465726E616C223A224974206E65656473206D656D6F72793D70726F636573732E222C227072657061636B223A224974206E65656473206D656D6F72793D70726F636573732E222C226F7061717565223A224974206E65656473206D656D6F72793D70726F636573732E222C2266757365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D652072756E732061206B65726E656C2773206E6F646573206F6E65206279206F6E652E222C22696E5F706C616365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D6520706C6163657320697473206F776E2074656E736F72732E222C22706F6F6C223A22546865207061636B2070617373206578636C756465732069742C206265636175736520656163682067697665732065766572792062756666657220697473206F66667365742E222C22737461676573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E207374616765732E227D2C22706C616E6E65645F6279746573223A5B31362C36385D2C2269735F77697468696E5F627564676574223A66616C73652C22616C7465726E617469766573223A5B5D7D','2026-12-31 05:14:39.819207');
INSERT INTO "plans" VALUES('vision','db647a8b1951ea30d018b2db322c54e882071ed574d212784ea0f97448468d8e',X'326163336539313436306361656436613836316134316434383966333231656333346666333034326636393534323338663662396464343961333934633363360A7B2276657273696F6E223A322C226B6579223A2264623634376138623139353165613330643031386232646233323263353465383832303731656435373464323132373834656130663937343438343638643865222C226D6164655F6279223A7B226C6F7774696465223A22302E322E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C227374657073223A5B5B2273696D706C696679222C6E756C6C5D2C5B22746965222C6E756C6C5D2C5B2265787465726E616C222C6E756C6C5D2C5B227072657061636B222C6E756C6C5D2C5B227061636B222C7B226F666673657473223A5B305D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A313032347D7D5D5D2C22726561736F6E73223A7B22776964656E223A224E6F7468696E6720697320636F6D707574656420696E20667031362E222C226F7061717565223A224E6F20636F7079206F662061207765696768742063616E2062652073617665642077697468696E20746865206F7665726865616420616C6C6F7765642E222C226368756E6B223A224E6F206C6F6F7020746861742074686520617869732072756C657320616C6C6F77206C6F7765727320746865207065616B2E222C2272656C65617365223A224974207361766564206E6F206D656D6F72792077697468696E20746865206F7665726865616420616C6C6F7765642E222C226F72646572223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C227265636F6D70757465223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C2270696E223A22496E206F6E6E7872756E74696D652773206F776E206F726465722C20746865207065616B20697320636C6F736520746F2077686174206F6E65206E6F6465206E6565647320627920697473656C662E222C226772616469656E74223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E206772616469656E742E222C22616363756D756C617465223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20616363756D756C6174652E222C22707265636973696F6E223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20707265636973696F6E2E222C22736C69636573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E20736C696365732E222C2266757365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D652072756E732061206B65726E656C2773206E6F646573206F6E65206279206F6E652E222C22696E5F706C616365223A224974206E65656473207461726765743D6172656E612C2062656361757365206F6E6E7872756E74696D6520706C6163657320697473206F776E2074656E736F72732E222C22706F6F6C223A22546865207061636B2070617373206578636C756465732069742C206265636175736520656163682067697665732065766572792062756666657220697473206F66667365742E222C22737461676573223A2249742072756E73206F6E6C79207769746820746865206F7074696F6E207374616765732E227D2C22706C616E6E65645F6279746573223A5B313032342C313032345D2C2269735F77697468696E5F627564676574223A66616C73652C22616C7465726E617469766573223A5B5D7D','2026-12-31 05:14:42.631481');
INSERT INTO "plans" VALUES('vision','a76aca18c5fa832fd07bd7db09b91f82b01830f87397219c3c127d840d410f8f',X'653634616463336335313633393162633561386261316661366133333432663163643338356266353233633063346435373161393239616662373439356639320A7B2276657273696F6E223A322C226B6579223A2261373661636131386335666138333266643037626437646230396239316638326230313833306638373339373231396333633132376438343064343130663866222C226D6164655F6279223A7B226C6F7774696465223A22302E322E30222C226F6E6E7872756E74696D65223A22312E33322E30227D2C227374657073223A5B5B227061636B222C7B226F666673657473223A5B302C36342C305D2C227061636B696E67223A7B22737461747573223A226F7074696D616C222C226C6F7765725F626F756E645F6279746573223A39367D7D5D5D2C22726561736F6E73223A7B226772616469656E74223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22616363756D756C617465223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22707265636973696F6E223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22736C69636573223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2273696D706C696679223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22746965223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2265787465726E616C223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C227072657061636B223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226F7061717565223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22776964656E223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226368756E6B223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2266757365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C2272656C65617365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C226F72646572223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E222C227265636F6D70757465223A224974206E6565647320616E204F4E4E58206D6F64656C206F72206120636F73742067726170682C20616E642074686973206973206120627566666572206C6973742E222C2270696E223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22696E5F706C616365223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E222C22706F6F6C223A22546865207061636B2070617373206578636C756465732069742C206265636175736520656163682067697665732065766572792062756666657220697473206F66667365742E222C22737461676573223A224974206E6565647320616E204F4E4E58206D6F64656C2C20616E642074686973206973206120627566666572206C6973742E227D2C22706C616E6E65645F6279746573223A5B39362C39365D2C2269735F77697468696E5F627564676574223A66616C73652C22616C7465726E617469766573223A5B5D7D','2026-12-31 05:14:43.046111');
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
INSERT INTO "results" VALUES('2831ee4d4efd417db42898be7fade3a8','vision','2a292d2a23031f77287c9c339452b4ada0de702e1d5dc05e96658a6c21641a05','87aa29e6a117d28032d6451caa8c211f229821373e074ef189389042710f8553','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 286708, "process_bytes": 61349888, "private_bytes": 2224128, "resident_bytes": 11116544, "load_bytes": 1290240, "latency_seconds": 5.7290000086140935e-06}, "after": {"activation_bytes": 286708, "process_bytes": 61349888, "private_bytes": 2224128, "resident_bytes": 11116544, "load_bytes": 1290240, "latency_seconds": 5.7290000086140935e-06}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 2, "idle_bytes": 24383488, "ceiling": null, "free_alternatives": []}, "verification": {"status": "passed", "max_error": 0.0, "method": "The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [{"activation_bytes": 286708, "overhead": 0.0, "verified": true}], "alternatives": [], "suggested_slice": null, "advice": [{"options": {}, "flags": "", "title": "Return less", "reason": "Outputs hold most of the peak, and must exist whole.", "needs_inputs": false}, {"options": {}, "flags": "--inputs sample.npz", "title": "Verify on your own data", "reason": "The inputs were generated. Real ones take the model''s usual paths and sizes.", "needs_inputs": true}], "weight_bytes": 0, "estimated_process_bytes": null, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "weights": null, "strategy": {"applied": ["pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "slices", "reason": "It runs only with the option slices."}, {"name": "simplify", "reason": "It found nothing worth folding, merging or dropping."}, {"name": "tie", "reason": "It needs target=onnxruntime."}, {"name": "external", "reason": "It needs target=onnxruntime."}, {"name": "prepack", "reason": "It needs target=onnxruntime."}, {"name": "opaque", "reason": "It needs target=onnxruntime."}, {"name": "widen", "reason": "It needs target=onnxruntime, because lowtide''s executor computes in fp16."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It found no chain to join and no edge to recompute."}, {"name": "release", "reason": "It needs target=onnxruntime, because it works on onnxruntime''s allocator."}, {"name": "order", "reason": "It saved no memory within the overhead allowed."}, {"name": "recompute", "reason": "It saved no memory within the overhead allowed."}, {"name": "pin", "reason": "It needs target=onnxruntime, because a runtime that follows the plan keeps to its order anyway."}, {"name": "in_place", "reason": "No elementwise node is the last to read an input."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0332, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0199, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.554, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 280 KiB for activations, and 2.12 MiB in all.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.0046, "summary": "It found nothing worth folding, merging or dropping.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.053, "summary": "No loop that the axis rules allow lowers the peak.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "fuse", "seconds": 0.0069, "summary": "It found no chain to join and no edge to recompute.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "order", "seconds": 0.0034, "summary": "It saved no memory within the overhead allowed.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "estimate", "seconds": 0.0087, "summary": "Compared 3 candidates.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "recompute", "seconds": 0.011, "summary": "It saved no memory within the overhead allowed.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "in_place", "seconds": 0.0001, "summary": "No elementwise node is the last to read an input.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0012, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0004, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "replay", "seconds": 0.0004, "summary": "Ran 2 steps on tagged bytes: every read finds its value.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.2498, "summary": "Wrote the model with its nodes unchanged. The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001. The plan was run in its arena with freed bytes poisoned, and gave onnxruntime''s answers.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0012, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": []}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',62154,'2026-12-31 05:14:38.111711');
INSERT INTO "results" VALUES('9be7f7e548e94ae996ff6163c8ad62bf','vision','f86ef5c1887cb6e9c6767ca6e6b0ad1891b9ded28d0b9d8cc751bb728df6401a','c46d2db80c5d5b6c8308d899837543fea7e8b50da4faf431577cce7ac5ceeeca','{"version": 1, "device": "cpu", "arena_bytes": 68, "scratch_bytes": 4194304, "scratch_peak_bytes": 68, "steps": 1, "seconds": 0.0012239860000136105, "outside_arena": [], "fallback_operators": [], "scalars": {"/sum/0": [12.0]}, "warnings": []}','["outputs.npz"]',522,'2026-12-31 05:14:38.721893');
INSERT INTO "results" VALUES('4c05d9a59aef4cf4b79f2675c286c9d5','vision','3ddfc36cda7ce920c9c4f97462a142b51d984c724abab9202be7ec4c0d0661e4','4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "steps": 2, "buffers": 2, "weight_bytes": 0, "peak_bytes": 16, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "floor_bytes": 16, "floor_node": "ReduceSum_0", "profile_bytes": [12, 16], "warnings": []}','[]',0,'2026-12-31 05:14:38.865228');
INSERT INTO "results" VALUES('77e4db96daec42688876a5a6b6f8d8c6','vision','c116232a4aeb39cfc4bde3adb547e40d5d09f6ef5903f97c8e61481f12daf82f','7f6690c06929c036c12f6ccfdf9f380669c49d4ebb18c2a1c47dabb6997d0c32','{"version": 1, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_bytes": 167930, "budget_met": false, "planned": {"before": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}, "after": {"peak_bytes": 16, "arena_bytes": 68, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 335860, "process_bytes": 61231104, "private_bytes": 2027520, "resident_bytes": 10919936, "load_bytes": 1290240, "latency_seconds": 5.437999902824231e-06}, "after": {"activation_bytes": 335860, "process_bytes": 61231104, "private_bytes": 2027520, "resident_bytes": 10919936, "load_bytes": 1290240, "latency_seconds": 5.437999902824231e-06}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 2, "idle_bytes": 24379392, "ceiling": null, "free_alternatives": []}, "verification": {"status": "passed", "max_error": 0.0, "method": "The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001.", "reason": null}, "peak": {"step": 1, "node": "ReduceSum_0", "op": "ReduceSum", "live_bytes": 16, "values": [{"name": "file", "size_bytes": 12}, {"name": "/sum/0", "size_bytes": 4}], "summary": "The planned peak is at step 1, in ReduceSum_0 (ReduceSum): 16 B in 2 values. The largest is file, at 12 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 68}, "frontier": [], "measured_frontier": [{"activation_bytes": 335860, "overhead": 0.0, "verified": true}], "alternatives": [], "suggested_slice": null, "advice": [{"options": {}, "flags": "", "title": "Return less", "reason": "Outputs hold most of the peak, and must exist whole.", "needs_inputs": false}, {"options": {}, "flags": "--inputs sample.npz", "title": "Verify on your own data", "reason": "The inputs were generated. Real ones take the model''s usual paths and sizes.", "needs_inputs": true}], "weight_bytes": 0, "estimated_process_bytes": null, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "weights": null, "strategy": {"applied": ["pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "slices", "reason": "It runs only with the option slices."}, {"name": "simplify", "reason": "It found nothing worth folding, merging or dropping."}, {"name": "tie", "reason": "It needs memory=process."}, {"name": "external", "reason": "It needs memory=process."}, {"name": "prepack", "reason": "It needs memory=process."}, {"name": "opaque", "reason": "It needs memory=process."}, {"name": "widen", "reason": "Nothing is computed in fp16."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "release", "reason": "It saved no memory within the overhead allowed."}, {"name": "order", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "recompute", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "pin", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0307, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0112, "summary": "Sized 3 values for x 3.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.3633, "summary": "The planned peak in the file''s order is 16 B. onnxruntime uses 328 KiB for activations, and 1.93 MiB in all.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.004, "summary": "It found nothing worth folding, merging or dropping.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "widen", "seconds": 0.0016, "summary": "Nothing is computed in fp16.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.0257, "summary": "No loop that the axis rules allow lowers the peak.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "release", "seconds": 0.0027, "summary": "It saved no memory within the overhead allowed.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "estimate", "seconds": 0.0199, "summary": "Compared 3 candidates.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0034, "summary": "Packed 2 buffers into 68 B, which is the least possible.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0023, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.2009, "summary": "Wrote the model with its nodes unchanged. The file ran beside the reference in onnxruntime on 7 inputs of the sample''s shape, with a tolerance of 0.0001.", "peak_bytes": 16, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0043, "summary": "Wrote the plan.", "peak_bytes": 16, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["The budget of 164 KiB was not met. The floor is what onnxruntime itself takes for a run: the model''s tensors need only 16 B."]}','["model.onnx", "plan.csv", "plan.json", "report.html", "result.json"]',61090,'2026-12-31 05:14:39.830444');
INSERT INTO "results" VALUES('6b87bf4ed3ef46419ca2b82bde443ce7','vision','e9e6fabb49a730ea0c9228075be8516ac512c5e7bd50e4882335234150638cdd','40d190688706e6afaeb3f0a77f59b00203a31b844ceb913ee06ecdf1163dcdd5','{"version": 1, "dry_run": true, "kind": "onnx", "graph_hash": "86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b", "budget_met": null, "strategy": {"applied": ["simplify", "widen", "chunk", "release", "order", "recompute", "pin", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "slices", "reason": "It runs only with the option slices."}, {"name": "tie", "reason": "It needs memory=process."}, {"name": "external", "reason": "It needs memory=process."}, {"name": "prepack", "reason": "It needs memory=process."}, {"name": "opaque", "reason": "It needs memory=process."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "warnings": []}','["result.json"]',1645,'2026-12-31 05:14:39.939788');
INSERT INTO "results" VALUES('1da1f5cf159a443b8835b9af4206ee83','vision','407a573e0b8f2b8142fcc5cdb64d36070f486ea520db2054069103c475529f9a','8de6e2ca60e1506c169effc0d3b919d7e18532bfbe65f524f63b1382bf751d5c','{"version": 1, "kind": "onnx", "graph_hash": "2a09eae074beb58f5f3685b94c7a4b0ae6eddf19679034d41377248a0ce546bd", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 1024, "arena_bytes": 1024, "overhead": 0.0}, "after": {"peak_bytes": 1024, "arena_bytes": 1024, "overhead": 0.0}}, "measured": {"before": {"activation_bytes": 245350, "process_bytes": 61877862, "private_bytes": 2608742, "resident_bytes": 11484774, "load_bytes": 1556480, "latency_seconds": 4.797999963557231e-06}, "after": {"activation_bytes": 161792, "process_bytes": 61446144, "private_bytes": 2246656, "resident_bytes": 11192320, "load_bytes": 1290240, "latency_seconds": 4.786356564900145e-06}, "runtime": "onnxruntime", "runtime_version": "1.32.0", "threads": 2, "idle_bytes": 24383488, "ceiling": {"ranges": ["n=1..4"], "requests": 4, "headroom_bytes": 26624}, "free_alternatives": [{"activation_bytes": 161792, "process_bytes": 61528064, "private_bytes": 2242560, "resident_bytes": 11180032, "load_bytes": 1290240, "latency_seconds": 4.922473925988143e-06, "name": "external data and the memory pattern off"}, {"activation_bytes": 161792, "process_bytes": 61536256, "private_bytes": 2246656, "resident_bytes": 11225088, "load_bytes": 1290240, "latency_seconds": 4.823979998101107e-06, "name": "external data"}, {"activation_bytes": 260096, "process_bytes": 61728768, "private_bytes": 2603008, "resident_bytes": 11479040, "load_bytes": 1556480, "latency_seconds": 4.83130349015994e-06, "name": "the memory pattern off"}]}, "verification": {"status": "passed", "max_error": 0.0, "method": "The file ran beside the reference in onnxruntime on 2 inputs of the sample''s shape and at 4 other shapes, with a tolerance of 0.0001.", "reason": null}, "peak": {"step": 0, "node": "gather0", "op": "Gather", "live_bytes": 1024, "values": [{"name": "gather0:0", "size_bytes": 1024}], "summary": "The planned peak is at step 0, in gather0 (Gather): 1.00 KiB in 1 value. The largest is gather0:0, at 1.00 KiB."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 1024}, "frontier": [], "measured_frontier": [{"activation_bytes": 245350, "overhead": 0.0, "verified": true}, {"activation_bytes": 161792, "overhead": -0.0024267192049859387, "verified": true}], "alternatives": [], "suggested_slice": null, "advice": [{"options": {}, "flags": "", "title": "Return less", "reason": "Outputs hold most of the peak, and must exist whole.", "needs_inputs": false}, {"options": {}, "flags": "--inputs sample.npz", "title": "Verify on your own data", "reason": "The inputs were generated. Real ones take the model''s usual paths and sizes.", "needs_inputs": true}], "weight_bytes": 262144, "estimated_process_bytes": null, "recomputed_edges": [], "reuse": {"takeovers": 0, "in_place": 0, "largest": []}, "split": null, "weights": null, "strategy": {"applied": ["external", "pack"], "disabled": [{"name": "gradient", "reason": "It runs only with the option gradient."}, {"name": "accumulate", "reason": "It runs only with the option accumulate."}, {"name": "precision", "reason": "It runs only with the option precision."}, {"name": "slices", "reason": "It runs only with the option slices."}, {"name": "simplify", "reason": "It found nothing worth folding, merging or dropping."}, {"name": "tie", "reason": "No product reads the transpose of a table."}, {"name": "prepack", "reason": "onnxruntime packs no mapped weight."}, {"name": "opaque", "reason": "No copy of a weight can be saved within the overhead allowed."}, {"name": "widen", "reason": "Nothing is computed in fp16."}, {"name": "chunk", "reason": "No loop that the axis rules allow lowers the peak."}, {"name": "fuse", "reason": "It needs target=arena, because onnxruntime runs a kernel''s nodes one by one."}, {"name": "release", "reason": "It saved no memory within the overhead allowed."}, {"name": "order", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "recompute", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "pin", "reason": "In onnxruntime''s own order, the peak is close to what one node needs by itself."}, {"name": "in_place", "reason": "It needs target=arena, because onnxruntime places its own tensors."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It runs only with the option stages."}]}, "stages": [{"name": "read", "seconds": 0.0282, "summary": "The file is an ONNX model.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "size", "seconds": 0.0161, "summary": "Sized 3 values for ids 4.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.5357, "summary": "The planned peak in the file''s order is 1.00 KiB. onnxruntime uses 240 KiB for activations, and 2.49 MiB in all.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "simplify", "seconds": 0.0039, "summary": "It found nothing worth folding, merging or dropping.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "widen", "seconds": 0.0006, "summary": "Nothing is computed in fp16.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "tie", "seconds": 0.0003, "summary": "No product reads the transpose of a table.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "external", "seconds": 0.0004, "summary": "Moved 256 KiB of weights to model.onnx.data.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "prepack", "seconds": 0.0001, "summary": "onnxruntime packs no mapped weight.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "opaque", "seconds": 0.0004, "summary": "No copy of a weight can be saved within the overhead allowed.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "chunk", "seconds": 0.068, "summary": "No loop that the axis rules allow lowers the peak.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "release", "seconds": 0.0017, "summary": "It saved no memory within the overhead allowed.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "estimate", "seconds": 0.1833, "summary": "Compared 3 candidates.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0036, "summary": "Packed 1 buffer into 1.00 KiB, which is the least possible.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0007, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "save", "seconds": 0.5093, "summary": "Wrote the model. The file ran beside the reference in onnxruntime on 2 inputs of the sample''s shape and at 4 other shapes, with a tolerance of 0.0001.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "compare", "seconds": 1.1172, "summary": "Measured 3 free alternatives.", "peak_bytes": 1024, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.0014, "summary": "Wrote the plan.", "peak_bytes": 1024, "peak_change_bytes": 0}], "plan_reused": false, "warnings": ["Little more can be gained. The floor is what onnxruntime itself takes for a run: the model''s tensors need only 1.00 KiB."]}','["model.onnx", "model.onnx.data", "plan.csv", "plan.json", "report.html", "result.json"]',325433,'2026-12-31 05:14:42.649288');
INSERT INTO "results" VALUES('03d924f959934983aa1f883237fed9c3','vision','eb395ed88f12711851b5c24abcbd2ee2b166cead4be7b6892ef74222af9e8698','5f0d79bbc961ab944952a468345ccf6025b2f15d56cd45d2441f45a818577e2f','{"version": 1, "kind": "buffers", "graph_hash": "44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698", "budget_bytes": null, "budget_met": null, "planned": {"before": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}, "after": {"peak_bytes": 96, "arena_bytes": 96, "overhead": 0.0}}, "measured": null, "verification": {"status": "passed", "max_error": null, "method": "The arena was checked for overlaps.", "reason": null}, "peak": {"step": 1, "node": null, "op": null, "live_bytes": 96, "values": [{"name": "a", "size_bytes": 64}, {"name": "b", "size_bytes": 32}], "summary": "The planned peak is at step 1: 96 B in 2 values. The largest is a, at 64 B."}, "lower_bound": null, "packing": {"status": "optimal", "lower_bound_bytes": 96}, "frontier": [], "measured_frontier": [], "alternatives": [], "suggested_slice": null, "advice": [{"options": {}, "flags": "", "title": "Shorten the lifetimes at step 1", "reason": "96 B are live there, and no offsets can share those bytes. A cost graph would let lowtide reorder and recompute.", "needs_inputs": false}], "weight_bytes": 0, "estimated_process_bytes": null, "recomputed_edges": [], "reuse": {"takeovers": 1, "in_place": 0, "largest": [{"heir": "c", "previous": "a", "size_bytes": 64, "in_place": false}]}, "split": null, "weights": null, "strategy": {"applied": ["pack"], "disabled": [{"name": "gradient", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "accumulate", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "precision", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "slices", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "simplify", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "tie", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "external", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "prepack", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "opaque", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "widen", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "chunk", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "fuse", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "release", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "order", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "recompute", "reason": "It needs an ONNX model or a cost graph, and this is a buffer list."}, {"name": "pin", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "in_place", "reason": "It needs an ONNX model, and this is a buffer list."}, {"name": "pool", "reason": "The pack pass excludes it, because each gives every buffer its offset."}, {"name": "stages", "reason": "It needs an ONNX model, and this is a buffer list."}]}, "stages": [{"name": "read", "seconds": 0.078, "summary": "The file is a buffer list.", "peak_bytes": null, "peak_change_bytes": 0}, {"name": "baseline", "seconds": 0.0011, "summary": "A pool needs 96 B for 3 buffers.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "pack", "seconds": 0.0052, "summary": "Packed 3 buffers into 96 B, which is the least possible.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "validate", "seconds": 0.0005, "summary": "Offsets keep their constraints, and no byte is held twice at once.", "peak_bytes": 96, "peak_change_bytes": 0}, {"name": "write", "seconds": 0.001, "summary": "Wrote the plan.", "peak_bytes": 96, "peak_change_bytes": 0}], "plan_reused": false, "warnings": []}','["plan.csv", "plan.json", "report.html", "result.json"]',52585,'2026-12-31 05:14:43.052245');
INSERT INTO "results" VALUES('d1b0eca0d0b54a0a9650d2e13fad1c8b','vision',NULL,'a4ed97801fee9fd3658a5abf43be77c1c964d28eff926476ed4d9631db594575','{"version": 1, "ran": ["n", "y"], "names": ["x", "w", "n", "y"], "values": {"y": {"dtype": "float32", "shape": [1, 1], "version": 1, "data": [[-5.0]]}}}','["values.npz"]',260,'2026-12-31 05:14:43.324754');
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
INSERT INTO "sessions" VALUES('dbfade26272b47fa891e2efe3bf118bf','vision',1,'{"seed": 0, "opset": 21, "nodes": [{"name": "x", "op": "variable", "inputs": [], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "2a9ed773809c4c089e5c21d63c37e16d5a63e0e37ffaffb940e9566cfc92f4c1.0"}, {"name": "w", "op": "constant", "inputs": [], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "c7d97316939707020997c2b365933e60fbaf4ed1280b5031b0f3d099da11f9f7.0"}, {"name": "n", "op": "Neg", "inputs": ["w"], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "d1a210071cac825a0232200efc4506f25829df391352eb17c35e0d96e2425b60.0"}, {"name": "y", "op": "MatMul", "inputs": ["x", "n"], "attributes": {}, "outputs": 1, "version": 1, "named": true, "kept": true, "content": "839862c26870ec39c365594724cb7d907d6bc6025b6045571ef4ef80215b92f3.0"}], "aliases": {}, "format": 1}','vision/sessions/bff898c177144cb5b91e51f46a0252aa',2304,'42f6c0e6c6614a01bed8af7706c9bef8',NULL,'2026-12-31 05:14:43.179747','2058-09-08 07:01:23.312167');
CREATE TABLE tallies (
	name VARCHAR NOT NULL, 
	labels VARCHAR NOT NULL, 
	total DOUBLE NOT NULL, 
	CONSTRAINT pk_tallies PRIMARY KEY (name, labels)
);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_tensors", "sum"]',1.59021483000060470658e-01);
INSERT INTO "tallies" VALUES('lowtide_requests','["upload_tensors", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["plan"]',0.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["succeeded"]',9.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "2.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "sum"]',1.4541);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "0.1"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["chunk", "sum"]',0.1467);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["estimate", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["estimate", "sum"]',2.11899999999999977262e-01);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["fuse", "sum"]',0.0069);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["in_place", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["in_place", "sum"]',0.0001);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["order", "sum"]',0.0034);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "0.01"]',4.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["pack", "sum"]',1.33999999999999987176e-02);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "0.1"]',4.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["read", "sum"]',0.1701);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["recompute", "sum"]',0.011);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["replay", "sum"]',0.0004);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "0.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "sum"]',0.96);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "0.01"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["simplify", "sum"]',0.0125);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "0.1"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["size", "sum"]',4.72000000000000058397e-02);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "0.01"]',4.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["validate", "sum"]',3.90000000000000025465e-03);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "0.01"]',4.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["write", "sum"]',0.0079);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "10.0"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "sum"]',9.61973974500006);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "200"]',4.0);
INSERT INTO "tallies" VALUES('lowtide_cache_hits','["result"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.5"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "sum"]',1.66470042000003104476e+00);
INSERT INTO "tallies" VALUES('lowtide_requests','["submit_job", "200"]',5.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["estimate", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["release", "0.01"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["release", "sum"]',0.0044);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["widen", "0.01"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["widen", "sum"]',0.0022);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["compare", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["compare", "sum"]',1.1172);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["estimate", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["external", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["external", "sum"]',0.0004);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["opaque", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["opaque", "sum"]',0.0004);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["prepack", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["prepack", "sum"]',0.0001);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["save", "2.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["tie", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["tie", "sum"]',0.0003);
INSERT INTO "tallies" VALUES('lowtide_job_failures','["bad-input"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_jobs_finished','["failed"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_stage_seconds','["baseline", "0.01"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["create_session", "sum"]',2.14568320000125822843e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["evaluate_in_session", "sum"]',1.66907998000056068121e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "0.025"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_job", "sum"]',1.41174070000715801143e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "0.5"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["submit_job", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_graph", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["upload_graph", "sum"]',1.04450049999513794318e-02);
INSERT INTO "tallies" VALUES('lowtide_requests','["create_session", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["evaluate_in_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_job", "200"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["upload_graph", "201"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_graphs", "sum"]',5.69580800004132470348e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "0.025"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "0.5"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_jobs", "sum"]',1.88846343000022898195e-01);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_tensors", "sum"]',5.45186199997260700911e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["optimize", "0.1"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_graphs", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_jobs", "200"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_tensors", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["optimize", "202"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "0.005"]',25.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "0.025"]',2.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["download_artifact", "sum"]',9.20264569998607839806e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "0.005"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_session", "sum"]',4.47780000001785083441e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["get_webhook_secret", "sum"]',2.25788150000880705192e-02);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "0.025"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["list_sessions", "sum"]',7.42409199995108792791e-03);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "0.005"]',7.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "0.025"]',3.0);
INSERT INTO "tallies" VALUES('lowtide_request_seconds','["stream_events", "sum"]',4.40144440001404291251e-02);
INSERT INTO "tallies" VALUES('lowtide_requests','["download_artifact", "200"]',27.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_session", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["get_webhook_secret", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["list_sessions", "200"]',1.0);
INSERT INTO "tallies" VALUES('lowtide_requests','["stream_events", "200"]',10.0);
CREATE TABLE uploads (
	tenant VARCHAR NOT NULL, 
	kind VARCHAR NOT NULL, 
	id VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	size_bytes BIGINT NOT NULL, 
	blob_key VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	sent_at DATETIME NOT NULL, kept BOOLEAN DEFAULT 1 NOT NULL, 
	CONSTRAINT pk_uploads PRIMARY KEY (tenant, kind, id)
);
INSERT INTO "uploads" VALUES('vision','tensors','34b724856df6d9c7dd30a3c7c64ffcf6ac9094f15f3eaeacf3fff7a8e2436a02','x.npz',268,'vision/uploads/1360fa369c104016be5d0bb5db01fc37','2026-12-31 05:14:31.772560','2026-12-31 05:14:31.772569',1);
INSERT INTO "uploads" VALUES('vision','graph','86dfe7fbb70a6ee7d111d8e3a6e7efe2913d5f4acfe93415590a369c7248d21b','graph.bin',143,'vision/uploads/71b66e504b334a12a928f1e4cb80bb22','2026-12-31 05:14:31.812320','2026-12-31 05:14:31.812325',0);
INSERT INTO "uploads" VALUES('vision','graph','2a09eae074beb58f5f3685b94c7a4b0ae6eddf19679034d41377248a0ce546bd','graph.bin',262272,'vision/uploads/1f06fed149f94afe96901ada823ed3f3','2026-12-31 05:14:40.015060','2026-12-31 05:14:40.015064',0);
INSERT INTO "uploads" VALUES('vision','graph','8aacc58d48cd2fdcc9bf0f88e270811c1b7110334f705fd1796e4c1bbc7e8e5f','upload',47,'vision/uploads/cbfd62ae2527436c892b9540d16092f2','2026-12-31 05:14:42.681770','2026-12-31 05:14:42.681773',0);
INSERT INTO "uploads" VALUES('vision','graph','3dedef457e43526d4d19c81bef4756864daf4602ab8df76e4e7e71caf0137661','graph.bin',8,'vision/uploads/bc9dc370d8a94c1e9aa700e1ddc57abd','2026-12-31 05:14:42.693367','2026-12-31 05:14:42.693369',0);
INSERT INTO "uploads" VALUES('vision','graph','44e35d68f165a9c70b426070185e27c397b646abf9d4a5c5592f36bc0cd23698','graph.bin',47,'vision/uploads/f3d44c0ab7b04734ae4bc9d9fa7ceff0','2026-12-31 05:14:42.859654','2026-12-31 05:14:42.859656',0);
INSERT INTO "uploads" VALUES('vision','graph','ebbaf0b7aefdb810cce2231030c71d8dfff46d33631a39a76f084b75f602422e','upload',47,'vision/uploads/ecd939fb4c0043a9ad2cd6e4a07eb0d0','2026-12-31 05:14:44.947860','2026-12-31 05:14:44.947864',0);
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
CREATE INDEX ix_holds_expires_at ON holds (expires_at);
CREATE INDEX ix_jobs_quick ON jobs (status, type, tenant, position) WHERE status = 'queued' AND type = 'inspect' AND attempt = 0;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',11);
INSERT INTO "sqlite_sequence" VALUES('events',129);
COMMIT;
