<?xml version="1.0"?>
<!-- Two queues on six nodes. jobs.csv holds a made-up day of their work. -->
<configuration>
  <property>
    <name>yarn.scheduler.capacity.maximum-am-resource-percent</name>
    <value>0.5</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.queues</name>
    <value>batch,adhoc</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.batch.capacity</name>
    <value>85</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.adhoc.capacity</name>
    <value>15</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.adhoc.user-limit-factor</name>
    <value>1</value>
  </property>
</configuration>
