<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's shared memory holds 512 kB by default, so it loses most raw pictures. This changes nothing else. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>pictures</transport_id>
      <type>SHM</type>
      <segment_size>25165824</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="pictures" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>pictures</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
