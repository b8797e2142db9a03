<?xml version="1.0" encoding="utf-8"?>
<ioc xmlns="http://schemas.mandiant.com/2010/ioc"><definition><Indicator operator="OR">
<IndicatorItem condition="is"><Context document="FileItem" search="FileItem/Sha256sum"/><Content type="sha256">@SHA256@</Content></IndicatorItem>
<IndicatorItem condition="isnot"><Context document="FileItem" search="FileItem/Md5sum"/><Content type="md5">@OTHER5@</Content></IndicatorItem>
<IndicatorItem condition="is"><Context document="FileItem" search="FileItem/PEInfo/Sections/Section/Md5sum"/><Content type="md5">@OTHER5@</Content></IndicatorItem>
</Indicator></definition></ioc>
