PRAGMA journal_mode = wal;
PRAGMA application_id = 1246708308;
PRAGMA user_version = 4;
BEGIN TRANSACTION;
CREATE TABLE account_attempts (
    account VARCHAR NOT NULL,
    ended_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    span INTEGER NOT NULL,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    PRIMARY KEY (account, ended_at, number, task, attempt)
)
 WITHOUT ROWID;
INSERT INTO "account_attempts" VALUES('',1798192211000,7,-1,1,1798192211000,0,0,0,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798192213000,6,-1,1,1798192213000,0,1792,0,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798192213894,4,0,1,1798192213891,3,272,0,1,0,0);
INSERT INTO "account_attempts" VALUES('',1798192214202,4,1,1,1798192214199,3,580,1,1,0,0);
INSERT INTO "account_attempts" VALUES('',1798192216000,3,-1,1,1798192213000,3000,2657,1,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798192219000,2,-1,1,1798192219000,0,226,1,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798192222000,2,-1,2,1798192222000,0,284,1,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798192225000,8,-1,1,1798192225000,0,82,0,0,0,0);
INSERT INTO "account_attempts" VALUES('',1798276246000,11,-1,1,1798276225000,21000,0,0,4.76190476190476186246e+00,0,2.38095238095238093123e+00);
INSERT INTO "account_attempts" VALUES('',1798276325000,10,-1,1,1798276225000,100000,0,0,1.1,1181116006,4.4);
INSERT INTO "account_attempts" VALUES('x',1798192217000,1,-1,1,1798192217000,0,7090,0,0,0,0);
INSERT INTO "account_attempts" VALUES('x',1798887600000,12,-1,1,1798880400000,7200000,0,0,4,2147483648,2);
CREATE TABLE attempts (
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    user VARCHAR NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    detail VARCHAR NOT NULL, gpu_type VARCHAR,
    PRIMARY KEY (number, task, attempt)
)
 WITHOUT ROWID;
INSERT INTO "attempts" VALUES(1,-1,1,'root',1798192217000,1798192217000,7090,0,0,0,0,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"jt-1-vp693sb453-1-0-qcg9m","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192217000,"ended_at":1798192217000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}],"log_bytes":17}',NULL);
INSERT INTO "attempts" VALUES(2,-1,1,'root',1798192219000,1798192219000,226,1,0,0,0,'{"state":"FAILED","reason":"ExitCode","message":"exit code 3","exit_code":3,"pod":"jt-2-fnb88jbmdt-1-0-54mw5","pods":[{"name":"jt-2-fnb88jbmdt-1-0-54mw5","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192219000,"ended_at":1798192219000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(2,-1,2,'root',1798192222000,1798192222000,284,1,0,0,0,'{"state":"FAILED","reason":"ExitCode","message":"exit code 3","exit_code":3,"pod":"jt-2-fnb88jbmdt-2-0-464hg","pods":[{"name":"jt-2-fnb88jbmdt-2-0-464hg","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192222000,"ended_at":1798192222000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(3,-1,1,'root',1798192213000,1798192216000,2657,1,0,0,0,'{"state":"TIMEOUT","reason":"TimeLimit","message":"reached its time limit of 1s","exit_code":143,"pods":[{"name":"jt-3-vwvzz2jnd7-1-0-br525","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"ended_at":1798192216000,"exit_code":143,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]},{"name":"jt-3-vwvzz2jnd7-1-1-vjkm6","state":"ended","rank":1,"node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"ended_at":1798192216000,"exit_code":143,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(4,0,1,'root',1798192213891,1798192213894,272,0,1,0,0,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"local","state":"ended","node":"head","containers":[{"started_at":1798192213891,"ended_at":1798192213894,"exit_code":0}]}]}',NULL);
INSERT INTO "attempts" VALUES(4,1,1,'root',1798192214199,1798192214202,580,1,1,0,0,'{"state":"FAILED","reason":"ExitCode","message":"exit code 1","exit_code":1,"pods":[{"name":"local","state":"ended","node":"head","containers":[{"started_at":1798192214199,"ended_at":1798192214202,"exit_code":1}]}]}',NULL);
INSERT INTO "attempts" VALUES(6,-1,1,'root',1798192213000,1798192213000,1792,0,0,0,0,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"plain-92nhs","state":"ended","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192213000,"ended_at":1798192213000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(7,-1,1,'root',1798192211000,1798192211000,0,0,0,0,0,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"theirs-6rb4l","state":"ended","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192211000,"ended_at":1798192211000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(8,-1,1,'root',1798192225000,1798192225000,82,0,0,0,0,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"jt-8-l3phn6blrf-1-0-6w84w","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192225000,"ended_at":1798192225000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}',NULL);
INSERT INTO "attempts" VALUES(10,-1,1,'ann',1798276225000,1798276325000,0,0,1.1,1181116006,4.4,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"p0","state":"ended","node":"a","gpus":4,"containers":[{"started_at":1798276225000,"ended_at":1798276325000}],"held":{"cpus":1,"mem":1073741824,"gpus":4,"span":100000}},{"name":"p1","state":"ended","rank":1,"node":"b","gpus":4,"containers":[{"started_at":1798276225000}],"gone_at":1798276235000,"held":{"cpus":1,"mem":1073741824,"gpus":4,"span":10000}}],"gpus_requested":8,"gpus_allocated":8}','a100');
INSERT INTO "attempts" VALUES(11,-1,1,'ann',1798276225000,1798276246000,0,0,4.76190476190476186246e+00,0,2.38095238095238093123e+00,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"p0","state":"ended","node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}],"held":{"cpus":2,"mem":0,"gpus":1,"span":10000}},{"name":"p1","state":"ended","rank":1,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}],"held":{"cpus":2,"mem":0,"gpus":1,"span":10000}},{"name":"p2","state":"ended","rank":2,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}],"held":{"cpus":2,"mem":0,"gpus":1,"span":10000}},{"name":"p3","state":"ended","rank":3,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}],"held":{"cpus":2,"mem":0,"gpus":1,"span":10000}},{"name":"p4","state":"ended","rank":4,"node":"n1","gpus":1,"containers":[{"started_at":1798276236000,"ended_at":1798276246000}],"held":{"cpus":2,"mem":0,"gpus":1,"span":10000}}],"gpus_requested":4,"gpus_allocated":4}',NULL);
INSERT INTO "attempts" VALUES(12,-1,1,'ann',1798880400000,1798887600000,0,0,4,2147483648,2,'{"state":"SUCCEEDED","exit_code":0,"pods":[{"name":"pod-0","state":"ended","node":"n1","gpus":1,"containers":[{"started_at":1798880400000,"ended_at":1798887600000,"exit_code":0}]},{"name":"pod-1","state":"ended","rank":1,"node":"n2","gpus":1,"containers":[{"started_at":1798880400000,"ended_at":1798887600000,"exit_code":0}]}],"usage":[{"rank":0,"node":"n1","cpus_requested":2,"mem_requested":1073741824,"gpus_requested":1,"source":"cgroup","cpu_time":10800000,"cpu_span":7200000,"mem_peak":314572800,"gpus":[{"measured":7200000,"busy":3600000,"idle":1800000,"mem_peak":536870912}]},{"rank":1,"node":"n2","cpus_requested":2,"mem_requested":1073741824,"gpus_requested":1,"source":"cgroup","cpu_time":10800000,"cpu_span":7200000,"mem_peak":314572800,"problems":{"gpu":"nvidia-smi failed"}}]}',NULL);
CREATE TABLE daily_submissions (
    day INTEGER NOT NULL,
    first_number INTEGER NOT NULL,
    last_number INTEGER NOT NULL,
    PRIMARY KEY (day)
);
INSERT INTO "daily_submissions" VALUES(20812,1,8);
INSERT INTO "daily_submissions" VALUES(20813,9,11);
INSERT INTO "daily_submissions" VALUES(20820,12,12);
CREATE TABLE daily_usage (
    user VARCHAR NOT NULL,
    day INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    longest INTEGER NOT NULL,
    run_time INTEGER NOT NULL,
    failed_time INTEGER NOT NULL,
    cpu_time FLOAT NOT NULL,
    mem_time FLOAT NOT NULL,
    gpu_time FLOAT NOT NULL,
    PRIMARY KEY (user, day)
)
 WITHOUT ROWID;
INSERT INTO "daily_usage" VALUES('ann',20813,2,2,0,2,100000,121000,0,210000.0,118111600600000.0,4.90000000000000058208e+05);
INSERT INTO "daily_usage" VALUES('ann',20820,1,1,0,1,7200000,7200000,0,28800000.0,1.54618822656e+16,14400000.0);
INSERT INTO "daily_usage" VALUES('root',20812,9,5,3,9,3000,3006,3003,6.0,0.0,0.0);
INSERT INTO "daily_usage" VALUES('root',20813,1,0,0,0,0,0,0,0.0,0.0,0.0);
CREATE TABLE events (
    seq INTEGER NOT NULL,
    stream VARCHAR NOT NULL,
    version INTEGER NOT NULL,
    at INTEGER NOT NULL,
    type VARCHAR NOT NULL,
    format INTEGER NOT NULL,
    actor VARCHAR NOT NULL,
    data VARCHAR NOT NULL,
    PRIMARY KEY (seq),
    UNIQUE (stream, version)
);
INSERT INTO "events" VALUES(1,'receiver/portal',1,1798192209910,'ReceiverAdded',1,'root','{"after":0}');
INSERT INTO "events" VALUES(2,'job/1',1,1798192209910,'Submitted',1,'root','{"uid":"vp693sb453","user":"root","spec":{"name":"sh","backend":"kubernetes","account":"x","labels":{"a":"b"},"key":"k","command":["sh","-c","echo ''{\"status\": \"ok\"}''"],"grace":5000,"result":"last-line","notify":["portal"],"image":"busybox:test","volumes":[{"name":"out","mount":"/out","persistent_volume":{"hostPath":{"path":"/tmp"}}}],"node_selector":{"testcluster/kind":"real"}},"request":{"flags":{"result":"last-line","volumes":["out"],"key":"k","labels":{"a":"b"},"notify":["portal"],"account":"x","command":["sh","-c","echo ''{\"status\": \"ok\"}''"]}}}');
INSERT INTO "events" VALUES(3,'job/2',1,1798192210146,'Submitted',1,'root','{"uid":"fnb88jbmdt","user":"root","spec":{"name":"sh","backend":"kubernetes","command":["sh","-c","exit 3"],"grace":5000,"retries":1,"dependency":[{"kind":"afterok","on":"1"}],"notify":["portal"],"image":"busybox:test","node_selector":{"testcluster/kind":"real"}},"request":{"flags":{"retries":"1","notify":["portal"],"dependency":["afterok:1"],"command":["sh","-c","exit 3"]}}}');
INSERT INTO "events" VALUES(4,'job/3',1,1798192210343,'Submitted',1,'root','{"uid":"vwvzz2jnd7","user":"root","spec":{"name":"sh","backend":"kubernetes","command":["sh","-c","sleep 60"],"time":3600000,"grace":5000,"image":"busybox:test","nodes":2,"launcher":"torch","node_selector":{"testcluster/kind":"real"}},"request":{"flags":{"time":"1h","nodes":"2","launcher":"torch","command":["sh","-c","sleep 60"]}}}');
INSERT INTO "events" VALUES(5,'job/3',2,1798192210526,'TimeLimitChanged',1,'root','{"limit":1000}');
INSERT INTO "events" VALUES(6,'job/4',1,1798192210646,'Submitted',1,'root','{"uid":"fl92tm54mz","user":"root","spec":{"name":"sh","backend":"local","command":["sh","-c","exit $JOBTRACKER_ARRAY_INDEX"],"env":{"PATH":"/usr/bin:/bin","LANG":"C.UTF-8"},"workdir":"/tmp/lab","grace":5000,"begin":1798192213619,"array":"0-1%1"},"request":{"flags":{"backend":"local","array":"0-1%1","begin":"now+3s","command":["sh","-c","exit $JOBTRACKER_ARRAY_INDEX"]}}}');
INSERT INTO "events" VALUES(7,'job/5',1,1798192210737,'Submitted',1,'root','{"uid":"qfb6jwzbzk","user":"root","spec":{"name":"sh","backend":"kubernetes","command":["sh","-c","true"],"grace":5000,"hold":true,"image":"busybox:test","node_selector":{"testcluster/kind":"real"}},"request":{"flags":{"hold":true,"command":["sh","-c","true"]}}}');
INSERT INTO "events" VALUES(8,'job/5',2,1798192210817,'Resumed',1,'root','{}');
INSERT INTO "events" VALUES(9,'job/5',3,1798192210899,'SuspendRequested',1,'root','{}');
INSERT INTO "events" VALUES(10,'job/5',4,1798192211023,'CancelRequested',1,'root','{}');
INSERT INTO "events" VALUES(11,'job/5',5,1798192211023,'Finished',1,'root','{"at":1798192211023,"outcome":{"state":"CANCELLED","reason":"Requested"}}');
INSERT INTO "events" VALUES(12,'job/6',1,1798192211208,'Submitted',1,'root','{"uid":"76kqwjzb7q","user":"root","spec":{"name":"plain","backend":"kubernetes","grace":1000,"image":"busybox:test","manifest":{"kind":"Job","roles":[{"container":"work","template":{"metadata":{},"spec":{"containers":[{"name":"work","image":"busybox:test","command":["sh","-c","true"]}],"nodeSelector":{"testcluster/kind":"real"},"terminationGracePeriodSeconds":1,"restartPolicy":"Never"}}}],"job_name":"plain","job_spec":{}}},"request":{"manifests":[{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"plain","labels":{}},"spec":{"template":{"spec":{"restartPolicy":"Never","nodeSelector":{"testcluster/kind":"real"},"containers":[{"name":"work","image":"busybox:test","command":["sh","-c","true"]}],"terminationGracePeriodSeconds":1}}}}]}}');
INSERT INTO "events" VALUES(13,'store',1,1798192211402,'ClusterPinned',1,'root','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(14,'job/7',1,1798192211402,'Submitted',1,'root','{"uid":"j78mlcfdkx","user":"root","spec":{"name":"theirs","backend":"kubernetes","managed":false,"image":"busybox:test","manifest":{"kind":"Job","roles":[{"container":"work"}],"job_name":"theirs","job_spec":{}}},"request":{"adopted_uid":"25e70fe1-3e24-4faa-9397-7cb2870e108c"}}');
INSERT INTO "events" VALUES(15,'job/7',2,1798192211402,'AttemptPlanned',1,'root','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(16,'job/7',3,1798192211402,'AttemptCreated',1,'root','{"handles":{"main":"25e70fe1-3e24-4faa-9397-7cb2870e108c"}}');
INSERT INTO "events" VALUES(17,'schedule/nightly',1,1798192211564,'ScheduleAdded',1,'root','{"user":"root","cron":"@daily","zone":"UTC","overlap":"skip","missed":"latest","spec":{"name":"nightly","backend":"kubernetes","labels":{"schedule":"nightly"},"command":["true"],"grace":5000,"image":"busybox:test","node_selector":{"testcluster/kind":"real"}},"request":{"flags":{"command":["true"]}}}');
INSERT INTO "events" VALUES(18,'schedule/nightly',2,1798192211770,'SchedulePaused',1,'root','{}');
INSERT INTO "events" VALUES(19,'token/0ef5fd443241',1,1798192211971,'TokenCreated',1,'root','{"user":"root","digest":"78ee6a97064019951a3a02e361ab84de961c89883adbf34aa8ed887f0ad0bd7b"}');
INSERT INTO "events" VALUES(20,'token/0ef5fd443241',2,1798192212144,'TokenRevoked',1,'root','{}');
INSERT INTO "events" VALUES(21,'job/7',4,1798192212305,'PodsChanged',1,'reconciler','{"pods":[{"name":"theirs-6rb4l","state":"running","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192211000,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(22,'job/7',5,1798192212305,'Started',1,'reconciler','{"at":1798192211000}');
INSERT INTO "events" VALUES(23,'job/1',2,1798192212305,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(24,'job/3',3,1798192212305,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526","ceiling":43201000}');
INSERT INTO "events" VALUES(25,'job/6',2,1798192212305,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(26,'job/1',3,1798192212436,'AttemptCreated',1,'reconciler','{"handles":{"main":"64c8c911-6404-4148-adf2-739dc498753d"}}');
INSERT INTO "events" VALUES(27,'job/3',4,1798192212436,'AttemptCreated',1,'reconciler','{"handles":{"main":"8c4aaa2b-86c6-4485-a2e2-eaa0d7a9989b"}}');
INSERT INTO "events" VALUES(28,'job/6',3,1798192212436,'AttemptCreated',1,'reconciler','{"handles":{"main":"6aaba206-0892-41a9-8b0f-0e39131ece98"}}');
INSERT INTO "events" VALUES(29,'job/1',4,1798192212696,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-1-vp693sb453-1-0-qcg9m","state":"waiting"}]}');
INSERT INTO "events" VALUES(30,'job/1',5,1798192212696,'Waiting',1,'reconciler','{"wait":{"reason":"Volume","message":"0/9 nodes are available: pod has unbound immediate PersistentVolumeClaims. not found","outlook":"mendable"}}');
INSERT INTO "events" VALUES(31,'job/3',5,1798192212696,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-3-vwvzz2jnd7-1-0-br525","state":"waiting","node":"localhost","host_ip":"198.18.0.1"},{"name":"jt-3-vwvzz2jnd7-1-1-vjkm6","state":"waiting","rank":1,"node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(32,'job/6',4,1798192212696,'PodsChanged',1,'reconciler','{"pods":[{"name":"plain-92nhs","state":"waiting","main":"work","node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(33,'job/7',6,1798192213314,'PodsChanged',1,'reconciler','{"pods":[{"name":"theirs-6rb4l","state":"running","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192211000,"ended_at":1798192211000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(34,'job/4_0',1,1798192213739,'DelayOver',1,'reconciler','{}');
INSERT INTO "events" VALUES(35,'job/4_1',1,1798192213739,'DelayOver',1,'reconciler','{}');
INSERT INTO "events" VALUES(36,'job/4_0',2,1798192213798,'AttemptPlanned',1,'reconciler','{}');
INSERT INTO "events" VALUES(37,'job/4_0',3,1798192213805,'AttemptCreated',1,'reconciler','{"handles":{"main":"4-0-fl92tm54mz.1.ledger"}}');
INSERT INTO "events" VALUES(38,'job/3',6,1798192214088,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-3-vwvzz2jnd7-1-1-vjkm6","state":"running","rank":1,"node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(39,'job/4_0',4,1798192214088,'PodsChanged',1,'reconciler','{"pods":[{"name":"local","state":"ended","node":"head","containers":[{"started_at":1798192213891,"ended_at":1798192213894,"exit_code":0}]}]}');
INSERT INTO "events" VALUES(40,'job/4_0',5,1798192214088,'Started',1,'reconciler','{"at":1798192213891}');
INSERT INTO "events" VALUES(41,'job/4_0',6,1798192214088,'WorkEnded',1,'reconciler','{"at":1798192213894,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(42,'job/4_0',7,1798192214088,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(43,'job/4_0',8,1798192214088,'Finished',1,'reconciler','{"at":1798192213894,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(44,'job/4_1',2,1798192214088,'AttemptPlanned',1,'reconciler','{}');
INSERT INTO "events" VALUES(45,'job/4_0',9,1798192214160,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(46,'job/4_1',3,1798192214171,'AttemptCreated',1,'reconciler','{"handles":{"main":"4-1-fl92tm54mz.1.ledger"}}');
INSERT INTO "events" VALUES(47,'job/3',7,1798192214436,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-3-vwvzz2jnd7-1-0-br525","state":"running","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(48,'job/3',8,1798192214436,'Started',1,'reconciler','{"at":1798192213000}');
INSERT INTO "events" VALUES(49,'job/4_1',4,1798192214436,'PodsChanged',1,'reconciler','{"pods":[{"name":"local","state":"ended","node":"head","containers":[{"started_at":1798192214199,"ended_at":1798192214202,"exit_code":1}]}]}');
INSERT INTO "events" VALUES(50,'job/4_1',5,1798192214436,'Started',1,'reconciler','{"at":1798192214199}');
INSERT INTO "events" VALUES(51,'job/4_1',6,1798192214436,'WorkEnded',1,'reconciler','{"at":1798192214202,"outcome":{"state":"FAILED","reason":"ExitCode","message":"exit code 1","exit_code":1}}');
INSERT INTO "events" VALUES(52,'job/4_1',7,1798192214436,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(53,'job/4_1',8,1798192214436,'Finished',1,'reconciler','{"at":1798192214202,"outcome":{"state":"FAILED","reason":"ExitCode","message":"exit code 1","exit_code":1}}');
INSERT INTO "events" VALUES(54,'job/6',5,1798192214436,'PodsChanged',1,'reconciler','{"pods":[{"name":"plain-92nhs","state":"running","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192213000,"ended_at":1798192213000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(55,'job/6',6,1798192214436,'Started',1,'reconciler','{"at":1798192213000}');
INSERT INTO "events" VALUES(56,'job/4_1',9,1798192214469,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(57,'job/7',7,1798192214708,'PodsChanged',1,'reconciler','{"pods":[{"name":"theirs-6rb4l","state":"ended","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192211000,"ended_at":1798192211000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(58,'job/3',9,1798192215213,'StopRequested',1,'reconciler','{"cause":{"state":"TIMEOUT","reason":"TimeLimit","message":"reached its time limit of 1s"}}');
INSERT INTO "events" VALUES(59,'job/6',7,1798192215670,'PodsChanged',1,'reconciler','{"pods":[{"name":"plain-92nhs","state":"ended","main":"work","node":"localhost","host_ip":"198.18.0.1","containers":[{"name":"work","started_at":1798192213000,"ended_at":1798192213000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(60,'job/7',8,1798192215670,'WorkEnded',1,'reconciler','{"at":1798192211000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(61,'job/7',9,1798192215698,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(62,'job/7',10,1798192215698,'Finished',1,'reconciler','{"at":1798192211000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(63,'job/1',6,1798192216641,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-1-vp693sb453-1-0-qcg9m","state":"waiting","node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(64,'job/1',7,1798192216641,'Waiting',1,'reconciler','{}');
INSERT INTO "events" VALUES(65,'job/6',8,1798192216641,'WorkEnded',1,'reconciler','{"at":1798192213000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(66,'job/6',9,1798192216697,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(67,'job/6',10,1798192216697,'Finished',1,'reconciler','{"at":1798192213000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(68,'job/6',11,1798192216738,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(69,'job/3',10,1798192216966,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-3-vwvzz2jnd7-1-0-br525","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"ended_at":1798192216000,"exit_code":143,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]},{"name":"jt-3-vwvzz2jnd7-1-1-vjkm6","state":"ended","rank":1,"node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192213000,"ended_at":1798192216000,"exit_code":143,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(70,'job/3',11,1798192216966,'WorkEnded',1,'reconciler','{"at":1798192216000,"outcome":{"state":"TIMEOUT","reason":"TimeLimit","message":"reached its time limit of 1s","exit_code":143}}');
INSERT INTO "events" VALUES(71,'job/3',12,1798192216996,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(72,'job/3',13,1798192216996,'Finished',1,'reconciler','{"at":1798192216000,"outcome":{"state":"TIMEOUT","reason":"TimeLimit","message":"reached its time limit of 1s","exit_code":143}}');
INSERT INTO "events" VALUES(73,'job/3',14,1798192217348,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(74,'job/1',8,1798192217561,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-1-vp693sb453-1-0-qcg9m","state":"running","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192217000,"ended_at":1798192217000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(75,'job/1',9,1798192217561,'Started',1,'reconciler','{"at":1798192217000}');
INSERT INTO "events" VALUES(76,'job/1',10,1798192218754,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-1-vp693sb453-1-0-qcg9m","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192217000,"ended_at":1798192217000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(77,'job/1',11,1798192218754,'WorkEnded',1,'reconciler','{"at":1798192217000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(78,'job/1',12,1798192218774,'LogsArchived',1,'reconciler','{"last_words":"{\"status\": \"ok\"}","result":{"value":{"status":"ok"}},"size":17}');
INSERT INTO "events" VALUES(79,'job/1',13,1798192218774,'Finished',1,'reconciler','{"at":1798192217000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(80,'job/2',2,1798192218774,'DependenciesMet',1,'reconciler','{}');
INSERT INTO "events" VALUES(81,'job/2',3,1798192218826,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(82,'job/2',4,1798192218882,'AttemptCreated',1,'reconciler','{"handles":{"main":"8266946f-4520-4aca-98cd-18d46505413f"}}');
INSERT INTO "events" VALUES(83,'job/2',5,1798192219134,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-1-0-54mw5","state":"waiting","node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(84,'job/1',14,1798192219181,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(85,'job/2',6,1798192220371,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-1-0-54mw5","state":"running","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192219000,"ended_at":1798192219000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(86,'job/2',7,1798192220371,'Started',1,'reconciler','{"at":1798192219000}');
INSERT INTO "events" VALUES(87,'job/2',8,1798192221594,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-1-0-54mw5","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192219000,"ended_at":1798192219000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(88,'job/2',9,1798192221594,'WorkEnded',1,'reconciler','{"at":1798192219000,"outcome":{"state":"FAILED","reason":"ExitCode","message":"exit code 3","exit_code":3,"pod":"jt-2-fnb88jbmdt-1-0-54mw5"}}');
INSERT INTO "events" VALUES(89,'job/2',10,1798192221616,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(90,'job/2',11,1798192221616,'Requeued',1,'reconciler','{"not_before":1798192221716}');
INSERT INTO "events" VALUES(91,'job/2',12,1798192221690,'Reaped',1,'reconciler','{}');
INSERT INTO "events" VALUES(92,'job/2',13,1798192221896,'DelayOver',1,'reconciler','{}');
INSERT INTO "events" VALUES(93,'job/2',14,1798192221898,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(94,'job/2',15,1798192221933,'AttemptCreated',1,'reconciler','{"handles":{"main":"565afd55-af65-4604-a1ce-2b71c0898577"}}');
INSERT INTO "events" VALUES(95,'job/2',16,1798192222176,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-2-0-464hg","state":"waiting","node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(96,'job/2',17,1798192223676,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-2-0-464hg","state":"running","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192222000,"ended_at":1798192222000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(97,'job/2',18,1798192223676,'Started',1,'reconciler','{"at":1798192222000}');
INSERT INTO "events" VALUES(98,'job/2',19,1798192224635,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-2-fnb88jbmdt-2-0-464hg","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192222000,"ended_at":1798192222000,"exit_code":3,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(99,'job/2',20,1798192224635,'WorkEnded',1,'reconciler','{"at":1798192222000,"outcome":{"state":"FAILED","reason":"ExitCode","message":"exit code 3","exit_code":3,"pod":"jt-2-fnb88jbmdt-2-0-464hg"}}');
INSERT INTO "events" VALUES(100,'job/2',21,1798192224662,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(101,'job/2',22,1798192224662,'Finished',1,'reconciler','{"at":1798192222000,"outcome":{"state":"FAILED","reason":"ExitCode","message":"exit code 3","exit_code":3,"pod":"jt-2-fnb88jbmdt-2-0-464hg"}}');
INSERT INTO "events" VALUES(102,'job/2',23,1798192224686,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(103,'receiver/portal',2,1798192224697,'DeliveriesMade',1,'notify','{"through":79}');
INSERT INTO "events" VALUES(104,'receiver/portal',3,1798192224701,'DeliverySetAside',1,'notify','{"seq":101,"job":"2","cause":"HTTP status 422"}');
INSERT INTO "events" VALUES(105,'receiver/portal',4,1798192224701,'DeliveriesMade',1,'notify','{"through":101}');
INSERT INTO "events" VALUES(106,'scan/1',1,1798192224885,'ScanStarted',1,'root','{"check":"ok","user":"root","spec":{"name":"check-ok","backend":"kubernetes","command":["true"],"grace":5000,"retry_on":[],"image":"busybox:test"},"in_pairs":false,"nodes":["localhost"],"left_out":[],"patience":300000}');
INSERT INTO "events" VALUES(107,'job/8',1,1798192224918,'Submitted',1,'scan','{"uid":"l3phn6blrf","user":"root","spec":{"name":"check-ok","backend":"kubernetes","labels":{"scan":"1"},"command":["true"],"grace":5000,"retry_on":[],"image":"busybox:test","pinned_nodes":["localhost"]}}');
INSERT INTO "events" VALUES(108,'scan/1',2,1798192224918,'ScanJobSubmitted',1,'scan','{"job":8,"nodes":["localhost"],"judges":"localhost"}');
INSERT INTO "events" VALUES(109,'job/8',2,1798192224922,'AttemptPlanned',1,'reconciler','{"target":"https://127.0.0.1:37353 namespace jt-test-66621526"}');
INSERT INTO "events" VALUES(110,'job/8',3,1798192224962,'AttemptCreated',1,'reconciler','{"handles":{"main":"081dbd33-2e51-4b7d-8391-65a8f1dfcc7f"}}');
INSERT INTO "events" VALUES(111,'job/8',4,1798192225187,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-8-l3phn6blrf-1-0-6w84w","state":"waiting","node":"localhost","host_ip":"198.18.0.1"}]}');
INSERT INTO "events" VALUES(112,'job/8',5,1798192226551,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-8-l3phn6blrf-1-0-6w84w","state":"running","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192225000,"ended_at":1798192225000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(113,'job/8',6,1798192226551,'Started',1,'reconciler','{"at":1798192225000}');
INSERT INTO "events" VALUES(114,'job/8',7,1798192227754,'PodsChanged',1,'reconciler','{"pods":[{"name":"jt-8-l3phn6blrf-1-0-6w84w","state":"ended","node":"localhost","host_ip":"198.18.0.1","containers":[{"started_at":1798192225000,"ended_at":1798192225000,"exit_code":0,"image_digest":"sha256:be055528873cdbb8e365db4d9fd9ca25cdfc6cfe592ed15a856ce61d4a3cae8f"}]}]}');
INSERT INTO "events" VALUES(115,'job/8',8,1798192227754,'WorkEnded',1,'reconciler','{"at":1798192225000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(116,'job/8',9,1798192227773,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(117,'job/8',10,1798192227773,'Finished',1,'reconciler','{"at":1798192225000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(118,'job/8',11,1798192227819,'Reaped',1,'reconciler','{"volumes":true}');
INSERT INTO "events" VALUES(119,'node/localhost',1,1798192227822,'NodeChecked',1,'scan','{"check":"ok","passed":true,"job":"8"}');
INSERT INTO "events" VALUES(120,'scan/1',3,1798192227822,'ScanEnded',1,'scan','{"results":[{"node":"localhost","result":"pass","job":"8","message":null}]}');
INSERT INTO "events" VALUES(121,'store',2,1798192228168,'LogsPruned',1,'root','{"ended_before":1798192228150}');
INSERT INTO "events" VALUES(122,'job/9',1,1798276163952,'Submitted',1,'root','{"uid":"ck5wbnd5n2","user":"root","spec":{"name":"true","backend":"kubernetes","account":"x","command":["true"],"array":"0-3","hold":true,"image":"busybox:test"},"request":{"flags":{"hold":true,"array":"0-3","account":"x","image":"busybox:test","command":["true"]}}}');
INSERT INTO "events" VALUES(123,'job/9_1',1,1798276165909,'CancelRequested',1,'root','{}');
INSERT INTO "events" VALUES(124,'job/9_1',2,1798276165909,'Finished',1,'root','{"at":1798276165909,"outcome":{"state":"CANCELLED","reason":"Requested"}}');
INSERT INTO "events" VALUES(125,'capacity',1,1798276225000,'CapacityChanged',1,'reconciler','{"gpus":64,"cpus":768}');
INSERT INTO "events" VALUES(126,'job/10',1,1798276225000,'Submitted',1,'ann','{"uid":"193d4b42","user":"ann","spec":{"name":"job","backend":"kubernetes","cpus":1,"mem":1073741824,"gpus":4,"gpu_type":"a100","nodes":2}}');
INSERT INTO "events" VALUES(127,'job/10',2,1798276225000,'AttemptPlanned',1,'ann','{}');
INSERT INTO "events" VALUES(128,'job/10',3,1798276225000,'AttemptCreated',1,'ann','{"handles":{}}');
INSERT INTO "events" VALUES(129,'job/10',4,1798276225000,'PodsChanged',1,'ann','{"pods":[{"name":"p0","state":"ended","node":"a","gpus":4,"containers":[{"started_at":1798276225000,"ended_at":1798276325000}]},{"name":"p1","state":"ended","rank":1,"node":"b","gpus":4,"containers":[{"started_at":1798276225000}],"gone_at":1798276235000}]}');
INSERT INTO "events" VALUES(130,'job/10',5,1798276225000,'Started',1,'ann','{"at":1798276225000}');
INSERT INTO "events" VALUES(131,'job/10',6,1798276325000,'WorkEnded',1,'ann','{"at":1798276325000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(132,'job/10',7,1798276325000,'LogsArchived',1,'ann','{}');
INSERT INTO "events" VALUES(133,'job/10',8,1798276325000,'Finished',1,'ann','{"at":1798276325000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(134,'job/10',9,1798276325000,'Reaped',1,'ann','{"volumes":true}');
INSERT INTO "events" VALUES(135,'job/11',1,1798276225000,'Submitted',1,'ann','{"uid":"468a92dd","user":"ann","spec":{"name":"job","backend":"kubernetes","gpus":1,"nodes":4,"manifest":{"kind":"Job","roles":[{"count":4,"cpus":2,"gpus":1}],"job_spec":{}}}}');
INSERT INTO "events" VALUES(136,'job/11',2,1798276225000,'AttemptPlanned',1,'ann','{}');
INSERT INTO "events" VALUES(137,'job/11',3,1798276225000,'AttemptCreated',1,'ann','{"handles":{}}');
INSERT INTO "events" VALUES(138,'job/11',4,1798276225000,'PodsChanged',1,'ann','{"pods":[{"name":"p0","state":"ended","node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}]},{"name":"p1","state":"ended","rank":1,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}]},{"name":"p2","state":"ended","rank":2,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}]},{"name":"p3","state":"ended","rank":3,"node":"n1","gpus":1,"containers":[{"started_at":1798276225000,"ended_at":1798276235000}]},{"name":"p4","state":"ended","rank":4,"node":"n1","gpus":1,"containers":[{"started_at":1798276236000,"ended_at":1798276246000}]}]}');
INSERT INTO "events" VALUES(139,'job/11',5,1798276225000,'Started',1,'ann','{"at":1798276225000}');
INSERT INTO "events" VALUES(140,'job/11',6,1798276246000,'WorkEnded',1,'ann','{"at":1798276246000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(141,'job/11',7,1798276246000,'LogsArchived',1,'ann','{}');
INSERT INTO "events" VALUES(142,'job/11',8,1798276246000,'Finished',1,'ann','{"at":1798276246000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(143,'job/11',9,1798276246000,'Reaped',1,'ann','{"volumes":true}');
INSERT INTO "events" VALUES(144,'job/12',1,1798880400000,'Submitted',1,'ann','{"uid":"5e1f0c27ab","user":"ann","spec":{"name":"measured","backend":"kubernetes","account":"x","command":["true"],"cpus":2,"mem":1073741824,"image":"busybox","gpus":1,"nodes":2}}');
INSERT INTO "events" VALUES(145,'job/12',2,1798880400000,'AttemptPlanned',1,'reconciler','{}');
INSERT INTO "events" VALUES(146,'job/12',3,1798880400000,'AttemptCreated',1,'reconciler','{"handles":{}}');
INSERT INTO "events" VALUES(147,'job/12',4,1798880400000,'PodsChanged',1,'reconciler','{"pods":[{"name":"pod-0","state":"running","node":"n1","gpus":1,"containers":[{"started_at":1798880400000}]},{"name":"pod-1","state":"running","rank":1,"node":"n2","gpus":1,"containers":[{"started_at":1798880400000}]}]}');
INSERT INTO "events" VALUES(148,'job/12',5,1798880400000,'Started',1,'reconciler','{"at":1798880400000}');
INSERT INTO "events" VALUES(149,'job/12',6,1798887600000,'PodsChanged',1,'reconciler','{"pods":[{"name":"pod-0","state":"ended","node":"n1","gpus":1,"containers":[{"started_at":1798880400000,"ended_at":1798887600000,"exit_code":0}]},{"name":"pod-1","state":"ended","rank":1,"node":"n2","gpus":1,"containers":[{"started_at":1798880400000,"ended_at":1798887600000,"exit_code":0}]}]}');
INSERT INTO "events" VALUES(150,'job/12',7,1798887600000,'WorkEnded',1,'reconciler','{"at":1798887600000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(151,'job/12',8,1798887600000,'UsageMeasured',1,'reconciler','{"runs":[{"rank":0,"node":"n1","cpus_requested":2,"mem_requested":1073741824,"gpus_requested":1,"source":"cgroup","cpu_time":10800000,"cpu_span":7200000,"mem_peak":314572800,"gpus":[{"measured":7200000,"busy":3600000,"idle":1800000,"mem_peak":536870912}]},{"rank":1,"node":"n2","cpus_requested":2,"mem_requested":1073741824,"gpus_requested":1,"source":"cgroup","cpu_time":10800000,"cpu_span":7200000,"mem_peak":314572800,"problems":{"gpu":"nvidia-smi failed"}}]}');
INSERT INTO "events" VALUES(152,'job/12',9,1798887600000,'LogsArchived',1,'reconciler','{}');
INSERT INTO "events" VALUES(153,'job/12',10,1798887600000,'Finished',1,'reconciler','{"at":1798887600000,"outcome":{"state":"SUCCEEDED","exit_code":0}}');
INSERT INTO "events" VALUES(154,'job/12',11,1798887600000,'Reaped',1,'reconciler','{"volumes":true}');
CREATE TABLE jobs (
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    version INTEGER NOT NULL,
    state VARCHAR NOT NULL,
    user VARCHAR NOT NULL,
    ended_at INTEGER,
    submitted_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    started_at INTEGER,
    elapsed INTEGER NOT NULL,
    running_since INTEGER,
    time_limit INTEGER,
    name VARCHAR NOT NULL,
    account VARCHAR,
    backend VARCHAR NOT NULL,
    image VARCHAR,
    labels VARCHAR NOT NULL,
    reason VARCHAR,
    exit_code INTEGER,
    attempt_count INTEGER NOT NULL,
    nodes INTEGER NOT NULL,
    cpus NUMERIC,
    mem INTEGER,
    gpus INTEGER NOT NULL,
    node_names VARCHAR NOT NULL,
    phase VARCHAR,
    due_at INTEGER,
    lane VARCHAR,
    rank INTEGER NOT NULL,
    message VARCHAR,
    result VARCHAR, total_gpus INTEGER,
    PRIMARY KEY (number, task)
)
 WITHOUT ROWID;
INSERT INTO "jobs" VALUES(1,-1,14,'SUCCEEDED','root',1798192217000,1798192209910,1798192219181,1798192217000,0,NULL,NULL,'sh','x','kubernetes','busybox:test','{"a":"b"}',NULL,0,1,1,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,NULL,'{"status":"ok"}',0);
INSERT INTO "jobs" VALUES(2,-1,23,'FAILED','root',1798192222000,1798192210146,1798192224686,1798192219000,0,NULL,NULL,'sh',NULL,'kubernetes','busybox:test','{}','ExitCode',3,2,1,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,'exit code 3',NULL,0);
INSERT INTO "jobs" VALUES(3,-1,14,'TIMEOUT','root',1798192216000,1798192210343,1798192217348,1798192213000,3000,NULL,1000,'sh',NULL,'kubernetes','busybox:test','{}','TimeLimit',143,1,2,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,'reached its time limit of 1s',NULL,0);
INSERT INTO "jobs" VALUES(4,0,9,'SUCCEEDED','root',1798192213894,1798192210646,1798192214160,1798192213891,3,NULL,NULL,'sh',NULL,'local',NULL,'{}',NULL,0,1,1,1,NULL,0,'["head"]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(4,1,9,'FAILED','root',1798192214202,1798192210646,1798192214469,1798192214199,3,NULL,NULL,'sh',NULL,'local',NULL,'{}','ExitCode',1,1,1,1,NULL,0,'["head"]',NULL,NULL,NULL,0,'exit code 1',NULL,0);
INSERT INTO "jobs" VALUES(5,-1,5,'CANCELLED','root',1798192211023,1798192210737,1798192211023,NULL,0,NULL,NULL,'sh',NULL,'kubernetes','busybox:test','{}','Requested',NULL,0,1,NULL,NULL,0,'[]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(6,-1,11,'SUCCEEDED','root',1798192213000,1798192211208,1798192216738,1798192213000,0,NULL,NULL,'plain',NULL,'kubernetes','busybox:test','{}',NULL,0,1,1,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(7,-1,10,'SUCCEEDED','root',1798192211000,1798192211402,1798192215698,1798192211000,0,NULL,NULL,'theirs',NULL,'kubernetes','busybox:test','{}',NULL,0,1,1,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(8,-1,11,'SUCCEEDED','root',1798192225000,1798192224918,1798192227819,1798192225000,0,NULL,NULL,'check-ok',NULL,'kubernetes','busybox:test','{"scan":"1"}',NULL,0,1,1,NULL,NULL,0,'["localhost"]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(9,0,0,'SUSPENDED','root',NULL,1798276163952,1798276163952,NULL,0,NULL,NULL,'true','x','kubernetes','busybox:test','{}',NULL,NULL,0,1,NULL,NULL,0,'[]','held',NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(9,1,2,'CANCELLED','root',1798276165909,1798276163952,1798276165909,NULL,0,NULL,NULL,'true','x','kubernetes','busybox:test','{}','Requested',NULL,0,1,NULL,NULL,0,'[]',NULL,NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(9,2,0,'SUSPENDED','root',NULL,1798276163952,1798276163952,NULL,0,NULL,NULL,'true','x','kubernetes','busybox:test','{}',NULL,NULL,0,1,NULL,NULL,0,'[]','held',NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(9,3,0,'SUSPENDED','root',NULL,1798276163952,1798276163952,NULL,0,NULL,NULL,'true','x','kubernetes','busybox:test','{}',NULL,NULL,0,1,NULL,NULL,0,'[]','held',NULL,NULL,0,NULL,NULL,0);
INSERT INTO "jobs" VALUES(10,-1,9,'SUCCEEDED','ann',1798276325000,1798276225000,1798276325000,1798276225000,100000,NULL,NULL,'job',NULL,'kubernetes',NULL,'{}',NULL,0,1,2,1,1073741824,4,'["a","b"]',NULL,NULL,NULL,0,NULL,NULL,8);
INSERT INTO "jobs" VALUES(11,-1,9,'SUCCEEDED','ann',1798276246000,1798276225000,1798276246000,1798276225000,21000,NULL,NULL,'job',NULL,'kubernetes',NULL,'{}',NULL,0,1,4,2,NULL,1,'["n1"]',NULL,NULL,NULL,0,NULL,NULL,4);
INSERT INTO "jobs" VALUES(12,-1,11,'SUCCEEDED','ann',1798887600000,1798880400000,1798887600000,1798880400000,7200000,NULL,NULL,'measured','x','kubernetes','busybox','{}',NULL,0,1,2,2,1073741824,1,'["n1","n2"]',NULL,NULL,NULL,0,NULL,NULL,2);
CREATE TABLE measured_attempts (
    last_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    node VARCHAR NOT NULL,
    started_at INTEGER NOT NULL,
    user VARCHAR NOT NULL,
    account VARCHAR NOT NULL,
    cpu_used FLOAT NOT NULL,
    cpu_requested FLOAT NOT NULL,
    mem_used FLOAT NOT NULL,
    mem_requested FLOAT NOT NULL,
    gpu_measured FLOAT NOT NULL,
    gpu_busy FLOAT NOT NULL,
    gpu_idle FLOAT NOT NULL,
    PRIMARY KEY (last_at, number, task, attempt, node)
)
 WITHOUT ROWID;
INSERT INTO "measured_attempts" VALUES(1798887599999,12,-1,1,'n1',1798880400000,'ann','x',10800000.0,14400000.0,2.26492416e+15,7.7309411328e+15,7200000.0,3600000.0,1800000.0);
INSERT INTO "measured_attempts" VALUES(1798887599999,12,-1,1,'n2',1798880400000,'ann','x',10800000.0,14400000.0,2.26492416e+15,7.7309411328e+15,0.0,0.0,0.0);
CREATE TABLE measured_totals (
    dimension VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    start INTEGER NOT NULL,
    cpu_used FLOAT NOT NULL,
    cpu_requested FLOAT NOT NULL,
    mem_used FLOAT NOT NULL,
    mem_requested FLOAT NOT NULL,
    gpu_measured FLOAT NOT NULL,
    gpu_busy FLOAT NOT NULL,
    gpu_idle FLOAT NOT NULL,
    PRIMARY KEY (dimension, name, start)
)
 WITHOUT ROWID;
INSERT INTO "measured_totals" VALUES('account','x',1798848000000,21600000.0,28800000.0,4.52984832e+15,1.54618822656e+16,7200000.0,3600000.0,1800000.0);
INSERT INTO "measured_totals" VALUES('all','',1798884000000,21600000.0,28800000.0,4.52984832e+15,1.54618822656e+16,7200000.0,3600000.0,1800000.0);
INSERT INTO "measured_totals" VALUES('node','n1',1798848000000,10800000.0,14400000.0,2.26492416e+15,7.7309411328e+15,7200000.0,3600000.0,1800000.0);
INSERT INTO "measured_totals" VALUES('node','n2',1798848000000,10800000.0,14400000.0,2.26492416e+15,7.7309411328e+15,0.0,0.0,0.0);
INSERT INTO "measured_totals" VALUES('user','ann',1798848000000,21600000.0,28800000.0,4.52984832e+15,1.54618822656e+16,7200000.0,3600000.0,1800000.0);
CREATE TABLE node_attempts (
    node VARCHAR NOT NULL,
    ended_at INTEGER NOT NULL,
    number INTEGER NOT NULL,
    task INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    started_at INTEGER,
    span NUMERIC,
    waited INTEGER,
    failed BOOLEAN NOT NULL,
    cpus NUMERIC NOT NULL,
    mem INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    succeeded BOOLEAN NOT NULL,
    failed_here BOOLEAN NOT NULL,
    PRIMARY KEY (node, ended_at, number, task, attempt)
)
 WITHOUT ROWID;
INSERT INTO "node_attempts" VALUES('a',1798276325000,10,-1,1,1798276225000,50000,0,0,2,2147483648,8,1,0);
INSERT INTO "node_attempts" VALUES('b',1798276325000,10,-1,1,1798276225000,50000,0,0,0.2,214748364.8,0.8,1,0);
INSERT INTO "node_attempts" VALUES('head',1798192213894,4,0,1,1798192213891,3,272,0,1,0,0,1,0);
INSERT INTO "node_attempts" VALUES('head',1798192214202,4,1,1,1798192214199,3,580,1,1,0,0,0,1);
INSERT INTO "node_attempts" VALUES('localhost',1798192211000,7,-1,1,1798192211000,0,0,0,0,0,0,1,0);
INSERT INTO "node_attempts" VALUES('localhost',1798192213000,6,-1,1,1798192213000,0,1792,0,0,0,0,1,0);
INSERT INTO "node_attempts" VALUES('localhost',1798192216000,3,-1,1,1798192213000,3000,2657,1,0,0,0,0,1);
INSERT INTO "node_attempts" VALUES('localhost',1798192217000,1,-1,1,1798192217000,0,7090,0,0,0,0,1,0);
INSERT INTO "node_attempts" VALUES('localhost',1798192219000,2,-1,1,1798192219000,0,226,1,0,0,0,0,1);
INSERT INTO "node_attempts" VALUES('localhost',1798192222000,2,-1,2,1798192222000,0,284,1,0,0,0,0,1);
INSERT INTO "node_attempts" VALUES('localhost',1798192225000,8,-1,1,1798192225000,0,82,0,0,0,0,1,0);
INSERT INTO "node_attempts" VALUES('n1',1798276246000,11,-1,1,1798276225000,21000,0,0,4.76190476190476186246e+00,0,2.38095238095238093123e+00,1,0);
INSERT INTO "node_attempts" VALUES('n1',1798887600000,12,-1,1,1798880400000,3600000,0,0,4,2147483648,2,1,0);
INSERT INTO "node_attempts" VALUES('n2',1798887600000,12,-1,1,1798880400000,3600000,0,0,4,2147483648,2,1,0);
CREATE TABLE submissions (
    number INTEGER NOT NULL,
    uid VARCHAR NOT NULL,
    user VARCHAR NOT NULL,
    "key" VARCHAR,
    adopted_uid VARCHAR,
    depends_on VARCHAR,
    PRIMARY KEY (number)
);
INSERT INTO "submissions" VALUES(1,'vp693sb453','root','k',NULL,NULL);
INSERT INTO "submissions" VALUES(2,'fnb88jbmdt','root',NULL,NULL,'[1]');
INSERT INTO "submissions" VALUES(3,'vwvzz2jnd7','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(4,'fl92tm54mz','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(5,'qfb6jwzbzk','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(6,'76kqwjzb7q','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(7,'j78mlcfdkx','root',NULL,'25e70fe1-3e24-4faa-9397-7cb2870e108c',NULL);
INSERT INTO "submissions" VALUES(8,'l3phn6blrf','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(9,'ck5wbnd5n2','root',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(10,'193d4b42','ann',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(11,'468a92dd','ann',NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(12,'5e1f0c27ab','ann',NULL,NULL,NULL);
CREATE TABLE task_totals (
    number INTEGER NOT NULL,
    stage VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    tasks INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    elapsed INTEGER NOT NULL,
    first_task INTEGER,
    first_start INTEGER,
    first_end INTEGER,
    last_end INTEGER,
    PRIMARY KEY (number, stage)
)
 WITHOUT ROWID;
INSERT INTO "task_totals" VALUES(4,'FAILED','FAILED',1,1,3,1,1798192214199,1798192214202,1798192214202);
INSERT INTO "task_totals" VALUES(4,'SUCCEEDED','SUCCEEDED',1,1,3,0,1798192213891,1798192213894,1798192213894);
INSERT INTO "task_totals" VALUES(9,'CANCELLED','CANCELLED',1,0,0,1,NULL,1798276165909,1798276165909);
INSERT INTO "task_totals" VALUES(9,'held','SUSPENDED',3,0,0,NULL,NULL,NULL,NULL);
CREATE UNIQUE INDEX submissions_adopted ON submissions (adopted_uid) WHERE adopted_uid IS NOT NULL;
CREATE UNIQUE INDEX submissions_by_key ON submissions (user, "key") WHERE key IS NOT NULL;
CREATE INDEX jobs_by_end ON jobs (ended_at, state, user);
CREATE INDEX jobs_by_phase ON jobs (phase, number, task, version) WHERE phase IS NOT NULL;
CREATE INDEX jobs_by_user ON jobs (user, number, task, state, ended_at);
CREATE INDEX jobs_due ON jobs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_queue ON jobs (lane, rank, number, task) WHERE lane IS NOT NULL;
CREATE INDEX attempts_by_end ON attempts (ended_at, started_at, user, cpus, mem, gpus, failed, waited);
CREATE INDEX attempts_by_wait ON attempts (user, waited, ended_at) WHERE waited IS NOT NULL;
CREATE INDEX daily_usage_by_longest ON daily_usage (longest);
CREATE TRIGGER events_no_update BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
CREATE TRIGGER events_no_delete BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
CREATE INDEX jobs_by_account ON jobs (account, ended_at, state) WHERE ended_at IS NOT NULL;
CREATE INDEX jobs_long_lived ON jobs (changed_at, submitted_at) WHERE changed_at - submitted_at > 86400000;
CREATE INDEX jobs_requeued ON jobs (number, phase, started_at) WHERE phase != 'live' AND started_at > 0;
CREATE TRIGGER jobs_roll_up BEFORE INSERT ON jobs
WHEN NEW.ended_at IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM jobs WHERE number = NEW.number AND task = NEW.task AND +ended_at IS NOT NULL)
BEGIN
    INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;
END;
CREATE TRIGGER attempts_roll_up BEFORE INSERT ON attempts
WHEN NEW.ended_at IS NOT NULL AND NEW.started_at IS NOT NULL
BEGIN
    INSERT INTO daily_usage SELECT
        NEW.user, NEW.ended_at / 86400000, 0, 0, 0, fresh, span, fresh * span, newly_failed * span,
        1.0 * fresh * span * NEW.cpus, 1.0 * fresh * span * NEW.mem, 1.0 * fresh * span * NEW.gpus
    FROM (
        SELECT NEW.ended_at - NEW.started_at AS span, count(ended_at) = 0 AS fresh,
            NEW.failed AND NOT total(failed) AS newly_failed
        FROM attempts WHERE number = NEW.number AND task = NEW.task AND attempt = NEW.attempt
    ) WHERE fresh OR newly_failed
    ON CONFLICT (user, day) DO UPDATE SET
        attempts = attempts + excluded.attempts, longest = max(longest, excluded.longest),
        run_time = run_time + excluded.run_time, failed_time = failed_time + excluded.failed_time,
        cpu_time = cpu_time + excluded.cpu_time, mem_time = mem_time + excluded.mem_time,
        gpu_time = gpu_time + excluded.gpu_time;
END;
CREATE TRIGGER jobs_roll_up_update AFTER UPDATE OF ended_at ON jobs
WHEN NEW.ended_at IS NOT NULL AND OLD.ended_at IS NULL
BEGIN
    INSERT INTO daily_usage VALUES (
        NEW.user, NEW.ended_at / 86400000, 1, NEW.state = 'SUCCEEDED', NEW.state IN ('FAILED', 'TIMEOUT'),
        0, 0, 0, 0, 0, 0, 0
    ) ON CONFLICT (user, day) DO UPDATE SET
        jobs = jobs + 1, succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed;
END;
CREATE TRIGGER attempts_not_failed BEFORE INSERT ON attempts
WHEN NOT NEW.failed AND NEW.ended_at > NEW.started_at
    AND (SELECT failed FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
BEGIN
    UPDATE daily_usage SET failed_time = failed_time - (NEW.ended_at - NEW.started_at)
    WHERE user = NEW.user AND day = NEW.ended_at / 86400000;
END;
CREATE TRIGGER submissions_roll_up AFTER INSERT ON submissions
BEGIN
    INSERT INTO daily_submissions SELECT at / 86400000, NEW.number, NEW.number
    FROM events WHERE stream = 'job/' || NEW.number AND version = 1
    ON CONFLICT (day) DO UPDATE SET
        first_number = min(first_number, NEW.number), last_number = max(last_number, NEW.number);
END;
CREATE TRIGGER tasks_roll_up BEFORE INSERT ON jobs
WHEN NEW.task >= 0
BEGIN
    INSERT INTO task_totals SELECT
        NEW.number, NEW.phase, NEW.state, 1, NEW.attempt_count, NEW.elapsed, NULL, NULL, NULL, NULL
    WHERE NEW.phase != 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed;
    INSERT INTO task_totals SELECT
        NEW.number, NEW.state, NEW.state, 1, NEW.attempt_count, NEW.elapsed,
        NEW.task, NEW.started_at, NEW.ended_at, NEW.ended_at
    WHERE NEW.phase IS NULL
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed,
        first_task = min(first_task, NEW.task),
        first_start = coalesce(min(first_start, NEW.started_at), first_start, NEW.started_at),
        first_end = min(first_end, NEW.ended_at), last_end = max(last_end, NEW.ended_at);
    INSERT INTO task_totals SELECT
        number, coalesce(phase, state), state, -1, -attempt_count, -elapsed, NULL, NULL, NULL, NULL
    FROM jobs WHERE number = NEW.number AND task = NEW.task AND +phase IS NOT 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks - 1, attempts = attempts + excluded.attempts, elapsed = elapsed + excluded.elapsed;
END;
CREATE TRIGGER tasks_roll_up_update AFTER UPDATE ON jobs
WHEN NEW.task >= 0
BEGIN
    INSERT INTO task_totals SELECT
        NEW.number, NEW.phase, NEW.state, 1, NEW.attempt_count, NEW.elapsed, NULL, NULL, NULL, NULL
    WHERE NEW.phase != 'live'
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed;
    INSERT INTO task_totals SELECT
        NEW.number, NEW.state, NEW.state, 1, NEW.attempt_count, NEW.elapsed,
        NEW.task, NEW.started_at, NEW.ended_at, NEW.ended_at
    WHERE NEW.phase IS NULL
    ON CONFLICT (number, stage) DO UPDATE SET
        tasks = tasks + 1, attempts = attempts + NEW.attempt_count, elapsed = elapsed + NEW.elapsed,
        first_task = min(first_task, NEW.task),
        first_start = coalesce(min(first_start, NEW.started_at), first_start, NEW.started_at),
        first_end = min(first_end, NEW.ended_at), last_end = max(last_end, NEW.ended_at);
    UPDATE task_totals SET tasks = tasks - 1, attempts = attempts - OLD.attempt_count, elapsed = elapsed - OLD.elapsed
    WHERE number = OLD.number AND stage = coalesce(OLD.phase, OLD.state);
END;
CREATE TRIGGER task_totals_empty AFTER UPDATE OF tasks ON task_totals
WHEN NEW.tasks = 0
BEGIN
    DELETE FROM task_totals WHERE number = NEW.number AND stage = NEW.stage;
END;
CREATE INDEX jobs_outdated ON jobs (number) WHERE total_gpus IS NULL;
CREATE INDEX attempts_by_gpu_type ON attempts (gpu_type, ended_at, started_at, user, gpus) WHERE gpu_type IS NOT NULL;
CREATE TRIGGER attempts_copy BEFORE INSERT ON attempts
WHEN coalesce(
    (
        SELECT coalesce(ended_at, NEW.ended_at) IS NOT NULL
            AND (ended_at, started_at, waited, failed, cpus, mem, gpus, detail)
            IS NOT (NEW.ended_at, NEW.started_at, NEW.waited, NEW.failed, NEW.cpus, NEW.mem, NEW.gpus, NEW.detail)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ),
    NEW.ended_at IS NOT NULL
)
BEGIN
    UPDATE daily_usage SET (cpu_time, mem_time, gpu_time) = (
        SELECT cpu_time + 1.0 * (ended_at - started_at) * (NEW.cpus - cpus),
            mem_time + 1.0 * (ended_at - started_at) * (NEW.mem - mem),
            gpu_time + 1.0 * (ended_at - started_at) * (NEW.gpus - gpus)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) WHERE user = NEW.user AND day = NEW.ended_at / 86400000 AND (
        SELECT (started_at, ended_at) = (NEW.started_at, NEW.ended_at)
            AND (cpus, mem, gpus) != (NEW.cpus, NEW.mem, NEW.gpus)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    );
    DELETE FROM account_attempts
    WHERE ended_at = (SELECT ended_at FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
        AND account = coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), '')
        AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    DELETE FROM node_attempts
    WHERE ended_at = (SELECT ended_at FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt)
        AND node IN (
            SELECT json_extract(value, '$.node') FROM json_each(
                (SELECT detail FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt), '$.pods'
            )
        ) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    INSERT OR REPLACE INTO account_attempts SELECT
        coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), ''),
        NEW.ended_at, NEW.number, NEW.task, NEW.attempt, NEW.started_at, NEW.ended_at - NEW.started_at,
        NEW.waited, NEW.failed, NEW.cpus, NEW.mem, NEW.gpus
    WHERE NEW.ended_at IS NOT NULL AND NEW.started_at IS NOT NULL;
    INSERT OR REPLACE INTO node_attempts SELECT
        json_extract(pod.value, '$.node') AS node_name,
        NEW.ended_at, NEW.number, NEW.task, NEW.attempt, NEW.started_at,
        1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods'),
        NEW.waited, NEW.failed,
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.cpus') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.cpus),
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.mem') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.mem),
        coalesce(sum(1.0 * json_extract(pod.value, '$.held.gpus') * json_extract(pod.value, '$.held.span'))
            / (1.0 * (NEW.ended_at - NEW.started_at) * count(*) / json_array_length(NEW.detail, '$.pods')), NEW.gpus),
        json_extract(NEW.detail, '$.state') IS 'SUCCEEDED',
        NEW.failed AND coalesce(max(json_extract(pod.value, '$.name') = json_extract(NEW.detail, '$.pod')), 1)
    FROM json_each(NEW.detail, '$.pods') pod
    WHERE NEW.ended_at IS NOT NULL AND node_name IS NOT NULL GROUP BY node_name;
END;
CREATE TRIGGER attempts_measured_changed BEFORE INSERT ON attempts
WHEN EXISTS (
    SELECT 1 FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
        AND instr(a.detail, '"usage":[') AND (a.started_at, a.ended_at, json_extract(a.detail, '$.usage'))
        IS NOT (NEW.started_at, NEW.ended_at, json_extract(NEW.detail, '$.usage'))
)
BEGIN
    DELETE FROM measured_attempts WHERE last_at = (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt;
    DELETE FROM measured_totals WHERE start / 86400000 * 86400000 = (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000;
    INSERT INTO measured_totals SELECT
        dimension, CASE dimension WHEN 'user' THEN user WHEN 'account' THEN account WHEN 'node' THEN node ELSE '' END,
        last_at / step * step, total(cpu_used), total(cpu_requested), total(mem_used), total(mem_requested), total(gpu_measured), total(gpu_busy), total(gpu_idle)
    FROM measured_attempts CROSS JOIN (
        SELECT 'user' AS dimension, 86400000 AS step UNION ALL SELECT 'account' AS dimension, 86400000 AS step UNION ALL SELECT 'node' AS dimension, 86400000 AS step UNION ALL SELECT 'all' AS dimension, 3600000 AS step
    ) WHERE last_at >= (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000 AND last_at < 86400000 + (
        SELECT max(a.ended_at - 1, a.started_at)
        FROM attempts a WHERE a.number = NEW.number AND a.task = NEW.task AND a.attempt = NEW.attempt
    ) / 86400000 * 86400000 GROUP BY 1, 2, 3;
END;
CREATE TRIGGER attempts_measured AFTER INSERT ON attempts
WHEN max(NEW.ended_at - 1, NEW.started_at) IS NOT NULL AND instr(NEW.detail, '"usage":[') AND NOT EXISTS (
    SELECT 1 FROM measured_attempts
    WHERE last_at = max(NEW.ended_at - 1, NEW.started_at) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt
)
BEGIN
    INSERT INTO measured_attempts SELECT
        max(NEW.ended_at - 1, NEW.started_at) AS last_at, NEW.number, NEW.task, NEW.attempt,
        coalesce(json_extract(run.value, '$.node'), '') AS node, NEW.started_at, NEW.user AS user,
        coalesce((SELECT account FROM jobs WHERE number = NEW.number LIMIT 1), '') AS account,
        total(json_extract(run.value, '$.cpu_time') * (json_extract(run.value, '$.cpus_requested') > 0)) AS cpu_used,
        total(1.0 * json_extract(run.value, '$.cpus_requested') * json_extract(run.value, '$.cpu_span')) AS cpu_requested,
        total(1.0 * json_extract(run.value, '$.mem_peak') * (json_extract(run.value, '$.mem_requested') > 0)
            * max(coalesce(json_extract(run.value, '$.cpu_span'), 1), 1.0)) AS mem_used,
        total(1.0 * json_extract(run.value, '$.mem_requested') * (json_extract(run.value, '$.mem_peak') >= 0)
            * max(coalesce(json_extract(run.value, '$.cpu_span'), 1), 1.0)) AS mem_requested,
        total((SELECT total(json_extract(gpu.value, '$.measured')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_measured,
        total((SELECT total(json_extract(gpu.value, '$.busy')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_busy,
        total((SELECT total(json_extract(gpu.value, '$.idle')) FROM json_each(run.value, '$.gpus') gpu)) AS gpu_idle
    FROM json_each(NEW.detail, '$.usage') run WHERE 1
    GROUP BY 2, 3, 4, 5 HAVING cpu_requested + mem_requested + gpu_measured > 0;
    INSERT INTO measured_totals SELECT
        dimension, CASE dimension WHEN 'user' THEN user WHEN 'account' THEN account WHEN 'node' THEN node ELSE '' END,
        last_at / step * step, total(cpu_used), total(cpu_requested), total(mem_used), total(mem_requested), total(gpu_measured), total(gpu_busy), total(gpu_idle)
    FROM measured_attempts CROSS JOIN (
        SELECT 'user' AS dimension, 86400000 AS step UNION ALL SELECT 'account' AS dimension, 86400000 AS step UNION ALL SELECT 'node' AS dimension, 86400000 AS step UNION ALL SELECT 'all' AS dimension, 3600000 AS step
    ) WHERE last_at = max(NEW.ended_at - 1, NEW.started_at) AND number = NEW.number AND task = NEW.task AND attempt = NEW.attempt GROUP BY 1, 2, 3
    ON CONFLICT (dimension, name, start) DO UPDATE SET
        cpu_used = cpu_used + excluded.cpu_used,
        cpu_requested = cpu_requested + excluded.cpu_requested,
        mem_used = mem_used + excluded.mem_used,
        mem_requested = mem_requested + excluded.mem_requested,
        gpu_measured = gpu_measured + excluded.gpu_measured,
        gpu_busy = gpu_busy + excluded.gpu_busy,
        gpu_idle = gpu_idle + excluded.gpu_idle;
END;
COMMIT;
