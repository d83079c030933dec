#!/bin/sh
# Runs Debian's Tomcat on the application beside this script.
set -eu

export CATALINA_HOME=/usr/share/tomcat10 CATALINA_BASE=/tmp/tomcat JAVA_HOME=/usr/lib/jvm/default-java
mkdir -p $CATALINA_BASE
cd $CATALINA_BASE
mkdir -p conf lib logs temp webapps
cp $CATALINA_HOME/etc/* conf
cp /usr/share/java/postgresql.jar lib
cp -r /app/ROOT webapps
# This lets context.xml use variables of the environment.
echo org.apache.tomcat.util.digester.PROPERTY_SOURCE=org.apache.tomcat.util.digester.EnvironmentPropertySource >>conf/catalina.properties
exec sh $CATALINA_HOME/bin/catalina.sh run
