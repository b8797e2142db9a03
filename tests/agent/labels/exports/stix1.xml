<?xml version="1.0" encoding="UTF-8"?>
<stix:STIX_Package xmlns:stix="urn:stix" xmlns:indicator="urn:indicator" xmlns:cybox="urn:cybox" xmlns:FileObj="urn:file" xmlns:c="urn:common">
<stix:Indicators><stix:Indicator><indicator:Observable><cybox:Object><cybox:Properties>
<FileObj:Hashes>
<c:Hash><c:Type>MD5</c:Type><c:Simple_Hash_Value condition="Equals">@MD5@</c:Simple_Hash_Value></c:Hash>
<c:Hash><c:Type>SHA256</c:Type><c:Simple_Hash_Value condition="Equals">@SHA256@</c:Simple_Hash_Value></c:Hash>
</FileObj:Hashes>
</cybox:Properties></cybox:Object></indicator:Observable></stix:Indicator></stix:Indicators>
</stix:STIX_Package>
