<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java SDK of Oxia, as a native client. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>oxbridge.tests</groupId>
  <artifactId>oxia-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>io.github.oxia-db</groupId>
      <artifactId>oxia-client</artifactId>
      <version>0.7.4</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
    </plugins>
  </build>
</project>
